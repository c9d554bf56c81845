"""The distributions of vectors, which lie along the result's last axis."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from towpath.arrays import namespace
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import Place, Shape, asarray, full
from towpath.arrays.core.requirements import refuse
from towpath.runtime.core import faults

from ._arguments import as_operand, checked_size, engine_for, finished, float_type
from ._bit_generator import Philox
from ._univariate import COUNT
from ._variates import LARGEST_URN, Variates, away_from_underflow


class Multivariate:
    """Gives a class that has a `bit_generator` these distributions as methods."""

    bit_generator: Philox

    def dirichlet(
        self, alpha: Any, size: Shape | None = None, *, dtype: DTypeLike = np.float64, device: Place = None
    ) -> Any:
        element, device = float_type(dtype), engine_for(device, alpha).device
        alpha = _real("dirichlet: alpha", alpha, 1)
        refuse(alpha < 0, "dirichlet: alpha cannot be negative.")
        shape = (*_leading(size), len(alpha))
        if not len(alpha):
            return full(shape, 0, element, device=device)
        shapes = asarray(alpha * away_from_underflow(alpha.max()), device=device)
        logarithms = Variates(self.bit_generator, shape, device).log_gamma(shapes)
        weights = np.exp(logarithms - logarithms.max(axis=-1, keepdims=True))
        shares = np.where(shapes == 0, 0.0, weights / weights.sum(axis=-1, keepdims=True))
        return finished(shares.astype(element, copy=False), shape)

    def multinomial(self, n: Any, pvals: Any, size: Shape | None = None, *, device: Place = None) -> Any:
        """How often each outcome comes in `n` trials. The last has whatever chance the others leave."""
        device = engine_for(device, n, pvals).device
        n, pvals = COUNT.checked("multinomial: n", n), as_operand(pvals)
        if not np.ndim(pvals) or not pvals.shape[-1]:
            raise ValueError("multinomial: pvals needs a last axis, with a chance for each outcome.")
        excess = 1e-6 if pvals.dtype == np.float32 else 1e-12
        pvals = _real("multinomial: pvals", pvals, pvals.ndim)
        refuse(~((pvals >= 0) & (pvals <= 1)), "multinomial: pvals must be from 0 to 1.")
        rest = 1 - pvals[..., :-1].sum(axis=-1, keepdims=True)
        refuse(rest < -excess, "multinomial: pvals add up to more than 1. Pass pvals / pvals.sum().")
        chances = asarray(np.concatenate([pvals[..., :-1], np.maximum(rest, 0)], axis=-1), device=device)
        common = np.broadcast_shapes(np.shape(n), chances.shape[:-1])
        shape = common if size is None else checked_size(size)
        if np.broadcast_shapes(common, shape) != shape:
            raise ValueError(f"Parameters of shape {common} do not broadcast to size {size}.")
        trials = namespace.broadcast_to(asarray(n, device=device).astype(np.int64), shape)

        def split(draw: Variates, count: Any, left: Any, right: Any) -> Any:
            return draw.binomial(count, np.where(left > 0, left / (left + right), 0.0))

        return self._shared_out(trials, chances, split)

    def multivariate_hypergeometric(
        self, colors: Any, nsample: int, size: Shape | None = None, method: str = "marginals", *, device: Place = None
    ) -> Any:
        """How many of each colour there are among `nsample` items. Both of NumPy's methods give the same here."""
        title, device, colors = "multivariate_hypergeometric", engine_for(device, colors).device, as_operand(colors)
        if method not in ("marginals", "count"):
            raise ValueError(f'{title}: method is "marginals" or "count", not {method!r}.')
        if np.ndim(colors) != 1 or (colors.size and colors.dtype.kind not in "iu"):
            raise ValueError(f"{title}: colors must be one row of integers.")
        nsample, colors = operator.index(nsample), colors.astype(np.float64)
        refuse(colors < 0, f"{title}: colors cannot be negative.")
        refuse(colors.sum() > LARGEST_URN, f"{title}: colors must add up to at most {LARGEST_URN:g}.")
        refuse(nsample < 0 or colors.sum() < nsample, f"{title}: nsample must be from 0 to the sum of colors.")
        picks = full(_leading(size), nsample, np.int64, device=device)
        return self._shared_out(
            picks, asarray(colors, device=device), lambda draw, count, *urn: draw.hypergeometric(*urn, count)
        )

    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Shape | None = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
        dtype: DTypeLike = np.float64,
        device: Place = None,
    ) -> Any:
        """`cov` is factorised where it is: by NumPy, unless it is a Towpath array."""
        title, element, device = "multivariate_normal", float_type(dtype), engine_for(device, mean, cov).device
        if method not in ("svd", "eigh", "cholesky"):
            raise ValueError(f'{title}: method is "svd", "eigh" or "cholesky", not {method!r}.')
        if check_valid not in ("warn", "raise", "ignore"):
            raise ValueError(f'{title}: check_valid is "warn", "raise" or "ignore", not {check_valid!r}.')
        mean, cov = _real(f"{title}: mean", mean, 1), _real(f"{title}: cov", cov, 2)
        if cov.shape != mean.shape * 2:
            raise ValueError(f"{title}: mean has shape {mean.shape}, so cov needs {mean.shape * 2}, not {cov.shape}.")
        if method == "cholesky":
            root = np.linalg.cholesky(cov).T
        else:
            # The symmetric root does not depend on which eigenvectors a device's library picks.
            variances, axes = np.linalg.eigh(cov)
            root = axes * np.sqrt(abs(variances)) @ axes.T
            if check_valid != "ignore" and not np.allclose(root @ root, cov, rtol=tol, atol=tol):
                message = f"{title}: cov is not symmetric positive-semidefinite."
                if check_valid == "raise":
                    raise ValueError(message)
                faults.warn(message, RuntimeWarning)
        shape = (*_leading(size), len(mean))
        normals = Variates(self.bit_generator, shape, device).normal()
        drawn = asarray(mean, device=device) + normals @ asarray(root, device=device)
        return finished(drawn.astype(element, copy=False), shape)

    def _shared_out(self, totals: Array, weights: Array, split: Callable[..., Any]) -> Any:
        """Divides each total between two halves of the outcomes, then between their halves, and so on.

        `split(draw, count, left, right)` gives the share of the left one, from the halves' weights.
        """
        outcomes, levels = weights.shape[-1], []
        while weights.shape[-1] > 1:
            padded = namespace.pad(weights, [(0, 0)] * (weights.ndim - 1) + [(0, weights.shape[-1] % 2)])
            levels.append((padded[..., ::2], padded[..., 1::2]))
            weights = padded[..., ::2] + padded[..., 1::2]
        counts: Any = totals[..., None]
        for left, right in reversed(levels):
            counts = counts[..., : left.shape[-1]]
            first = split(Variates(self.bit_generator, counts.shape, counts.device), counts, left, right)
            counts = namespace.stack([first, counts - first], axis=-1).reshape(*totals.shape, 2 * left.shape[-1])
        return counts[..., :outcomes].copy("C")


def _leading(size: Shape | None) -> tuple[int, ...]:
    return () if size is None else checked_size(size)


def _real(label: str, values: Any, ndim: int) -> Any:
    """As an array of float64, on the host unless it is a Towpath array."""
    values = as_operand(values)
    if np.ndim(values) != ndim:
        raise ValueError(f"{label} has shape {np.shape(values)}, but must be {ndim}-dimensional.")
    if values.dtype.kind == "c":
        raise TypeError(f"{label} must be real.")
    return values.astype(np.float64, copy=False)
