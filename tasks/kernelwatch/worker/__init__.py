"""What happens inside a worker process: placing inputs, calling, comparing and timing."""
