"""The steps by which an index takes rows in and lets them go."""
