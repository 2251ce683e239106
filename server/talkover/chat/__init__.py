"""Chat items, history and prompts. No clock and no I/O."""
