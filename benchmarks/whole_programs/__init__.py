"""The parts of `npbench.py`: reading a checkout, preparing inputs, timing, comparing answers and reporting."""
