"""Matrix Market files, as people and programs really save them.

Reading runs `text` (bytes to blocks of lines), `header`, `parse` (a block to numbers, through `plain` where
it can), `entries` (their checks) and `assemble` (numbers to a matrix).
"""

from towpath.sparse._files.matrix_market.read import read_matrix, read_vector
from towpath.sparse._files.matrix_market.write import write_vector

__all__ = ["read_matrix", "read_vector", "write_vector"]
