"""One objective per method."""
