"""What every routine does first: checking its arguments, and choosing its devices and its result."""
