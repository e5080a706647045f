"""Tells each channel what is new in a run."""
