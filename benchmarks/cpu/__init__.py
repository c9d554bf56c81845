"""Benchmarks for the CPU. Each module lists its own in `BENCHMARKS`, and is named in `run.py`."""
