"""The protocols by which libraries exchange arrays. They work on views, below `Array`."""
