"""An index: searching it, and changing its rows."""
