"""The blocks that one device holds: their pattern, their values, and conversions to and from other forms."""
