"""Special functions, as in `scipy.special`. The commonest are Towpath's own, which fuse and work in kernels."""

from . import _special
from ._delegated import modules as _modules
from ._delegated import ufuncs as _ufuncs

globals().update({name: _ufuncs.with_host_fallback(getattr(_special, name)) for name in _special.__all__})
_modules.complete(__name__, _special.__all__)
