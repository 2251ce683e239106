"""Process-level infrastructure: the event loop, task supervision, signals and pools."""
