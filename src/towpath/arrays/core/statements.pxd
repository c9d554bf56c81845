from towpath.arrays.core.fusion.folding cimport fold_node, reduce_into
from towpath.arrays.core.operators cimport *
