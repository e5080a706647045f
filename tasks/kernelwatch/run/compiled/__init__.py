"""What Triton and torch compile in one night's pod, kept in the store for the next."""
