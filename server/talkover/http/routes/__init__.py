"""The routes that every mode shares."""
