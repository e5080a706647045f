"""Functions to plug into slots. `module:NAME` is the implementation with the bug NAME."""
