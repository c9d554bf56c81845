"""Element-wise work waits as a graph, and runs as one kernel when a value is needed."""
