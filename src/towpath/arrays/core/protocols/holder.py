"""Keeps exported memory alive while another library refers to it."""

from __future__ import annotations

from typing import Any

from towpath.runtime.core.views import View


def interface_of(view: View) -> dict[str, Any]:
    """The fields that NumPy's and CUDA's array interfaces share."""
    return {
        "version": 3,
        "shape": view.shape,
        "typestr": view.dtype.str,
        "data": (view.address, not view.writable),
        "strides": view.byte_strides,
    }


class Holder:
    """Keeps a view's memory from being reused, for as long as a NumPy array made from this refers to it."""

    def __init__(self, view: View) -> None:
        self._kept = view, view.block.memory  # `finalize` takes the memory from its block
        self.__array_interface__ = interface_of(view)
