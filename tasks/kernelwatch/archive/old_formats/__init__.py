"""All that is known of what earlier releases stored. The rest of kernelwatch sees only today's shape."""
