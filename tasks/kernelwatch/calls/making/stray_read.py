"""A planted fault: reads just past a tensor's end. A sanitizer that says nothing of it is checking nothing.

Given a pipe's descriptor, it imports torch and then leaves the GPU alone until a byte comes.
"""

import os
import sys

import torch

if __name__ == "__main__" and all(os.read(int(descriptor), 1) for descriptor in sys.argv[1:]):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tensor = torch.ones(1028, device=device)
    tensor.untyped_storage().resize_(1024 * tensor.element_size())  # The tensor keeps its length.
    try:
        kept = tensor + 1
        kept.cpu()
    finally:
        os._exit(0)  # A sanitizer that saw it has destroyed the context, in which freeing a tensor would abort.
