"""What kernel authors call: `kernel`, the patterns, reducers and random numbers."""
