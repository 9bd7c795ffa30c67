"""The index: its segments, its queries and their hits."""
