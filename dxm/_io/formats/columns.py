"""The names that raw collections still import from here."""

from dxm._io.layouts.headings import plain, role_of

__all__ = ["plain", "role_of"]
