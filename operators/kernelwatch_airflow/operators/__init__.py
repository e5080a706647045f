"""One module for each way of launching a check, and one for the steps around them."""
