"""Checks for a method or an encoder of one's own. dxm's own pass the same ones."""

from dxm.testing._encoder import check_encoder
from dxm.testing._method import check_method

__all__ = ["check_encoder", "check_method"]
