"""Transports move a call's audio and messages between the network and its session."""
