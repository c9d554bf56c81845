"""Kernels on compressed rows of indexes, which `sparse` and `blocks` share.

A *pattern* is a pair of arrays `(start, column)`: row i holds `column[start[i]:start[i + 1]]`, in ascending order.
"""
