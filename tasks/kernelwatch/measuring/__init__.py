"""Drives worker processes through a check, a comparison or a bisection. Free of torch."""
