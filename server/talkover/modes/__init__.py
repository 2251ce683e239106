"""Conversation modes. Each is a package with a `registry.Mode` subclass in its `mode` module.

Worker processes import single modules of these packages, so their `__init__` imports nothing.
"""
