"""From bytes to arrays or tables, one format a module."""
