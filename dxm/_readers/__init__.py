"""Users' files, one format a module, and what their variables mean."""
