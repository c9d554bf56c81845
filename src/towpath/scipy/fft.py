"""Fourier, cosine, sine and Hankel transforms, as in `scipy.fft`. The Fourier transforms are `towpath.fft`'s."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from towpath import fft as _fft
from towpath.arrays.core.elementwise import as_arrays as _as_arrays
from towpath.fft import fftfreq, fftshift, ifftshift, rfftfreq

from ._delegated.modules import complete as _complete

_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward"}


def _hfftn(x: Any, s: Any, axes: Any, norm: Any) -> Any:
    return _fft.irfftn(_as_arrays(x)[0].conj(), s, axes, _OPPOSITE.get(norm, norm))


def _ihfftn(x: Any, s: Any, axes: Any, norm: Any) -> Any:
    return _fft.rfftn(x, s, axes, _OPPOSITE.get(norm, norm)).conj()


def _with_scipys_signature(name: str) -> Callable[..., Any]:
    """SciPy's last three arguments only offer ways to be quicker."""
    hermitian = {"hfft2": _hfftn, "hfftn": _hfftn, "ihfft2": _ihfftn, "ihfftn": _ihfftn}
    transform = hermitian.get(name) or getattr(_fft, name)

    def along_one(
        x: Any, n: Any = None, axis: int = -1, norm: Any = None, overwrite_x: bool = False, workers: Any = None, *,
        plan: Any = None,
    ) -> Any:  # fmt: skip
        return transform(x, n, axis, norm)

    def along_several(
        x: Any, s: Any = None, axes: Any = (-2, -1) if name[-1] == "2" else None, norm: Any = None,
        overwrite_x: bool = False, workers: Any = None, *, plan: Any = None,
    ) -> Any:  # fmt: skip
        return transform(x, s, (axes,) if isinstance(axes, int) else axes, norm)

    function = along_several if name[-1] in "2n" else along_one
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`scipy.fft.{name}`, for Towpath arrays."
    return function


_NAMES = [f"{kind}fft{axes}" for kind in ("", "i", "r", "ir", "h", "ih") for axes in ("", "2", "n")]
globals().update({name: _with_scipys_signature(name) for name in _NAMES})
_complete(__name__, [*_NAMES, *(function.__name__ for function in (fftfreq, fftshift, ifftshift, rfftfreq))])
