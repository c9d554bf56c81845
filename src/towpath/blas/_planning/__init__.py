"""A routine as steps on tiles: which steps, on what tiles, and in what order."""
