"""A seeded search for calls that a function gets wrong."""
