"""What shows many runs: the pages, and the rows of `kernelwatch history`."""
