"""The special functions that fuse with other array work. The ufuncs among them can be called in kernels too."""

from towpath.arrays.namespace.mathematics.elementwise import from_ufunc
from towpath.compiler.ir.special import NAMES, ufunc_named

from .exponential_sums import log_softmax, logsumexp, softmax

_FUNCTIONS = {name: from_ufunc(ufunc_named(name), name, "SciPy") for name in sorted({*NAMES, "digamma", "jn"})}
globals().update(_FUNCTIONS)

__all__ = ["log_softmax", "logsumexp", "softmax"]
__all__.extend(_FUNCTIONS)
