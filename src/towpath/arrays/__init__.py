"""`Array`: creation, views, assignment and reading."""
