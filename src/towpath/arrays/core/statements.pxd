from towpath.arrays.core.fusion.folding cimport reduce
from towpath.arrays.core.operators cimport *
