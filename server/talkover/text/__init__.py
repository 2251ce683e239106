"""Sentence splitting, normalization and phrase matching. No clock and no I/O."""
