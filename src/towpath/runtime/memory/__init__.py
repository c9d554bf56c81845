"""Memory pools, and memory that is shared with other libraries."""
