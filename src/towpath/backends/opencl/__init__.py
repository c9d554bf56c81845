"""OpenCL devices, through PyOpenCL."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import TYPE_CHECKING

from towpath.backends.contract import NoGpu

if TYPE_CHECKING:
    from .sharing import OpenClDriver


@functools.cache
def driver() -> OpenClDriver:
    try:
        import pyopencl  # noqa: F401
    except ImportError as error:
        raise NoGpu(
            f"OpenCL is not available: PyOpenCL could not be imported ({error}).\n"
            'Install Towpath\'s opencl extra: pip install ".[opencl]" in its source folder.'
        ) from None
    from .sharing import OpenClDriver

    started = OpenClDriver()
    # A child that released its copies of our queues and buffers as it ended would break the parent's.
    os.register_at_fork(after_in_child=lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(started)))
    return started
