"""The panel mode: up to three characters, with speaker selection for each turn."""
