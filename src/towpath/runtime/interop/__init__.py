"""Ordering other libraries' work with Towpath's."""
