"""A model's linear layers in 8-bit integers, through the oneDNN that comes with PyTorch.

Each token is rounded on a scale of its own, so nothing is calibrated on other items.
This module imports PyTorch, so it is itself imported only where it is used.
"""

from typing import Any

import numpy as np
import torch

from dxm._solvers.rounding import GAIN, ZERO, round_rows, signs_for

TOKEN_LEVELS = 127
#: AVX2 adds pairs of products in 16 bits, which larger weights would overflow.
WEIGHT_LEVELS = 64


def runs_on(device: Any) -> bool:
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def linear_layers(model: Any) -> list[Any]:
    plain = (layer for layer in model.modules() if type(layer) is torch.nn.Linear)
    return [layer for layer in plain if layer.in_features % 2 == 0]


def convert(model: Any) -> None:
    """The float weights stay: they are what is stored, and some models read them directly."""
    for layer in linear_layers(model):
        layer.forward = Product(layer)


class Product:
    """What a linear layer computes."""

    def __init__(self, layer: Any) -> None:
        self._signs = signs_for(layer.in_features)
        codes, steps = self._rounded(layer.weight, WEIGHT_LEVELS)
        weights = (codes - ZERO).view(torch.int8)  # bytes wrap around
        self._weights = torch.ops.onednn.qlinear_prepack(weights, None)
        self._steps = steps / GAIN
        self._zeros = torch.zeros(len(steps), dtype=torch.int64)
        self._bias = torch.zeros(len(steps)) if layer.bias is None else layer.bias.detach()

    def __call__(self, tokens: Any) -> Any:
        codes, steps = self._rounded(tokens.reshape(-1, tokens.shape[-1]), TOKEN_LEVELS)
        left = (codes, 1.0, ZERO)
        right = (self._weights, self._steps, self._zeros)
        plain_floats: tuple[Any, ...] = (None, 1.0, 0, torch.float32, "none", [], "")
        sums = torch.ops.onednn.qlinear_pointwise(*left, *right, *plain_floats)
        torch.addcmul(self._bias, sums, steps[:, None], out=sums)
        return sums.view(*tokens.shape[:-1], -1)

    def _rounded(self, rows: Any, levels: int) -> tuple[Any, Any]:
        codes = torch.empty(rows.shape, dtype=torch.uint8)
        steps = torch.empty(len(rows), dtype=torch.float32)
        values = np.ascontiguousarray(rows.detach().numpy())
        round_rows(values, self._signs, levels, codes.numpy(), steps.numpy())
        return codes, steps
