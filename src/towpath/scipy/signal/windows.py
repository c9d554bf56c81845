"""Window functions, as in `scipy.signal.windows`."""

from towpath.scipy._delegated.modules import complete

complete(__name__)
