"""Benchmarks for a GPU. Each module lists its own in `BENCHMARKS`, and is named in `run.py`."""
