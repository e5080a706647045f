"""Runs inside a model's own process, and saves the calls that it makes."""
