"""SageAttention 2."""
