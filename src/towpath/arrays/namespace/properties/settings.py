"""NumPy's settings for printing and for floating-point errors, and the warning that its functions can give."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import get_printoptions, printoptions, set_printoptions

from towpath.runtime.interop.libraries import HostFallbackWarning

__all__ = ["HostFallbackWarning", "errstate", "get_printoptions", "printoptions", "set_printoptions", "seterr"]


def errstate(**treatments: Any) -> np.errstate:
    """Sets how NumPy's own arithmetic reports errors. Towpath's reports none: it gives inf or NaN."""
    return np.errstate(**_checked(treatments))


def seterr(all: Any = None, **treatments: Any) -> Any:
    """Like `errstate`, but it lasts until the next call. Gives the earlier settings."""
    return np.seterr(**_checked({"all": all, **treatments}))


def _checked(treatments: dict[str, Any]) -> dict[str, Any]:
    for error, treatment in treatments.items():
        if treatment not in (None, "ignore", "warn"):
            raise ValueError(
                f"{error}={treatment!r} cannot be honoured, as a device does not report floating-point errors.\n"
                "Test the results instead, with tp.isfinite(x).all()."
            )
    return treatments
