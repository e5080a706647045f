"""Saves the calls that a model makes."""
