"""`tp.roots` and `tp.poly`, which go between a polynomial and its roots by way of eigenvalues."""

from __future__ import annotations

from typing import Any

from towpath.arrays import namespace as xp
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, ones, zeros
from towpath.arrays.namespace.mathematics.polynomials import coefficients

from ._factors import eigvals


def roots(p: Any) -> Array:
    """The roots, in no order. They are real if all of them are, so the host waits."""
    leading = xp.trim_zeros(coefficients(p)[0], "f")
    p = xp.trim_zeros(leading, "b")
    p = p if p.dtype.kind in "fc" else p.astype(float)
    found = zeros(0, device=p.device)
    if len(p) > 1:
        companion = xp.eye(len(p) - 1, k=-1, dtype=p.dtype, device=p.device)
        companion[0] = -p[1:] / p[0]
        found = eigvals(companion)
        found = found if p.dtype.kind == "c" or found.imag.any() else found.real
    return xp.concat([found, zeros(len(leading) - len(p), found.dtype, device=p.device)])


def poly(seq_of_zeros: Any) -> Any:
    """The coefficients of the polynomial with these roots, or of a square matrix's characteristic polynomial."""
    given = xp.atleast_1d(asarray(seq_of_zeros))
    if given.ndim > 1 and not (given.ndim == 2 and given.shape[0] == given.shape[1] > 0):
        raise ValueError(f"poly takes a vector or a square matrix, and this has shape {given.shape}.")
    if not given.size:
        return 1.0
    found = eigvals(given) if given.ndim == 2 else given if given.dtype.char in "fFD" else given.astype(float)
    product = ones(len(found) + 1, found.dtype, device=found.device)
    product[1:] = 0
    for root in found:
        product[1:] -= root * product[:-1]
    if found.dtype.kind != "c":
        return product
    is_real = given.ndim == 2 and given.dtype.kind != "c"
    return product.real.copy() if is_real or xp.array_equal(xp.sort(found), xp.sort(found.conj())) else product
