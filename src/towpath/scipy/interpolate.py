"""Interpolators and splines, as in `scipy.interpolate`."""

from ._delegated.modules import complete

complete(__name__)
