"""From arrays, tables and folders to a collection."""
