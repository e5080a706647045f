"""Runs a command so that each Python process in it is captured."""
