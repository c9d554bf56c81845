"""What kernel authors call: `kernel`, `parallel_for` and `parallel_reduce`."""
