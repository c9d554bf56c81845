"""Matrix Market files, as people and programs really save them.

Reading runs `header`, `parse` (a block of lines to numbers, through `plain` where it can), `entries` (their checks)
and `assemble` (numbers to a matrix).
"""
