"""What people ask of a store: whether all is well, its history, and to accept a change."""
