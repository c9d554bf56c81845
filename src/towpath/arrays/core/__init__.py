"""`Array`: creation, views, operators, assignment and reading."""
