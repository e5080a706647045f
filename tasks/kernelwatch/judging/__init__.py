"""Turns results into a verdict. Everything here is a pure function of its arguments."""
