"""A benchmark's result, tables, figures and page."""
