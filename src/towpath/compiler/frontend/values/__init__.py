"""Values that have parts: small arrays, views, records, containers and instances of classes."""
