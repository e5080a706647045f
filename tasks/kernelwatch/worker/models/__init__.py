"""A user's model as a case: its passes, with an op's function swapped in for the calls that it makes."""
