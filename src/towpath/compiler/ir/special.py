"""The ufuncs of `scipy.special` that generated code has. Most are defined in codegen/templates/special/."""

from __future__ import annotations

import importlib
import inspect
import sys

import numpy as np

IN_OWN_PRECISION = ("erf", "erfc", "gamma", "ndtr", "expit")  # the library's, or made of the library's
OF_INTEGER_ORDER = ("jv", "yv", "yn", "iv", "ive", "kv", "kve", "kn")
IN_TEMPLATES = frozenset(
    "logit log_expit xlogy xlog1py entr rel_entr exprel erfcx erfinv erfcinv ndtri log_ndtr gammaln gammasgn rgamma "
    "psi beta betaln gammainc gammaincc j0 j1 y0 y1 i0 i1 i0e i1e k0 k1 k0e k1e".split()
).union(OF_INTEGER_ORDER)
NAMES = IN_TEMPLATES.union(IN_OWN_PRECISION)


def ufunc_named(name: str) -> np.ufunc:
    """With SCIPY_ARRAY_API set, SciPy wraps some of its ufuncs in functions."""
    found: np.ufunc = inspect.unwrap(getattr(importlib.import_module("scipy.special"), name))
    return found


def is_special(ufunc: np.ufunc) -> bool:
    return ufunc.__name__ in NAMES and "scipy.special" in sys.modules and ufunc is ufunc_named(ufunc.__name__)


def takes_order(ufunc: np.ufunc) -> bool:
    return ufunc.__name__ in OF_INTEGER_ORDER and is_special(ufunc)
