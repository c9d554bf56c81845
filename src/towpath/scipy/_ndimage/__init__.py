"""The filters and interpolation of `ndimage` that are Towpath's own kernels."""
