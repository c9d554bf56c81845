"""Filters, interpolation, morphology and measurements of images of any rank, as in `scipy.ndimage`."""

from ._delegated.modules import complete
from ._ndimage import filters as _filters
from ._ndimage import interpolation as _interpolation
from ._ndimage.filters import *  # noqa: F403
from ._ndimage.interpolation import *  # noqa: F403

complete(__name__, [*_filters.__all__, *_interpolation.__all__])
