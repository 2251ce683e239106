"""Findings of one interview, and studies of many."""
