"""Users' own tensors, and the files that hold them."""
