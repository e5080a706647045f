"""Makes a call, for a check and for a `repro.py` alike.

This folder needs only torch and safetensors, and is copied beside each script. It names ways of calling and faults
by the texts of `Mode` and `Fault`, which it cannot import.
"""
