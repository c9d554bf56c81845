"""Views of memory, the record of who has used them, and the waits that follow from it."""
