"""What a store holds: each run's folder, the past that judges the next, and whose it is."""
