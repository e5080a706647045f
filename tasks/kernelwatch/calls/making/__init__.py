"""Replays a saved call. This folder needs only torch and safetensors, and is copied beside each `repro.py`."""
