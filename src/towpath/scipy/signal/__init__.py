"""Convolution, filtering, resampling and spectra, as in `scipy.signal`."""

# The descriptions of systems are small and stay on the host, so they are SciPy's own.
from scipy.signal import BadCoefficients, StateSpace, TransferFunction, ZerosPolesGain, dlti, lti

from towpath.scipy._delegated.modules import complete

from . import windows as windows

_SYSTEMS = (BadCoefficients, StateSpace, TransferFunction, ZerosPolesGain, dlti, lti)
complete(__name__, ["windows", *(system.__name__ for system in _SYSTEMS)])
