"""Devices, queues, memory and ordering. All device work passes through `submit`."""
