"""Finds what would keep this machine from giving a true nightly, and says what to do about it."""
