"""The steps of a run: check, aggregate and publish."""
