"""Turn-taking: the state machine, endpointing, intents and rules. No clock and no I/O."""
