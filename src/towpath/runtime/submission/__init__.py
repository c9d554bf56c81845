"""Queues, and the one path by which operations reach a device."""
