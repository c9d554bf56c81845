"""Convolution, filtering, resampling and spectra, as in `scipy.signal`."""

from towpath.scipy._delegated.modules import complete

from . import windows as windows

complete(__name__, ["windows"])
