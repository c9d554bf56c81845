"""Special functions, as in `scipy.special`."""

from ._special import *  # noqa: F403
