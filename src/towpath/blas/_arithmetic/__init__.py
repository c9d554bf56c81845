"""One step on tiles that are on the device, by a library or by Towpath's own kernels."""
