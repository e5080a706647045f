"""Writes a failing case as a saved call and a `repro.py`, which need no kernelwatch."""
