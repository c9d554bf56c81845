"""Opening and closing devices."""
