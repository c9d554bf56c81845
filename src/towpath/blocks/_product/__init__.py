"""The product of two stores on one device: its pattern, then lists of block products, then their arithmetic."""
