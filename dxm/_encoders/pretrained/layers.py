"""The arithmetic of sentence-transformers' modules."""

from typing import Any

from dxm._errors import InputError

#: Classes of ``torch.nn``. A model's file can only choose among these.
ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")


def pool(mode: str, hidden: Any, first: int) -> Any:
    """One vector for each of some unpadded texts, from their tokens from ``first`` on."""
    import torch

    tokens = hidden[:, first:]
    match mode:
        case "cls":
            return tokens[:, 0]
        case "lasttoken":
            return tokens[:, -1]
        case "max":
            return tokens.amax(1)
        case "mean":
            return tokens.mean(1)
        case "mean_sqrt_len_tokens":
            return tokens.sum(1) / tokens.shape[1] ** 0.5
        case "weightedmean":
            places = torch.arange(first + 1, hidden.shape[1] + 1, device=hidden.device)
            return (tokens * places[:, None]).sum(1) / places.sum()
    raise InputError(f"dxm doesn't know the pooling {mode!r}")


def apply_layer(layer: dict[str, Any], features: Any) -> Any:
    import torch
    from torch.nn import functional

    arrays = layer.get("weights", {})
    weights = {name: torch.tensor(array, device=features.device) for name, array in arrays.items()}
    match layer["kind"]:
        case "dense":
            linear = functional.linear(features, weights["weight"], weights.get("bias"))
            return _activation(layer["activation"])(linear)
        case "layer_norm":
            return functional.layer_norm(features, features.shape[1:], **weights)
        case "normalize":
            return functional.normalize(features, dim=1)
        case "truncate":
            return features[:, : layer["width"]]
    raise InputError(f"dxm doesn't know the layer {layer['kind']!r}")


def _activation(name: str) -> Any:
    import torch

    if name not in ACTIVATIONS:
        raise InputError(f"dxm doesn't know the activation {name}")
    return getattr(torch.nn, name)()
