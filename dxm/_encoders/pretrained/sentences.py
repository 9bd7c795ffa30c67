"""Models of texts alone: tokens are pooled, and then pass through the recipe's layers.

The arithmetic is that of sentence-transformers' modules.
"""

from functools import partial
from typing import Any

import numpy as np

from dxm._encoders.pretrained.batches import by_shape
from dxm._encoders.pretrained.checkpoints import open_model, require_weights
from dxm._encoders.pretrained.recipe import Recipe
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


def open_text_model(source: str, config: Any, folder: str) -> Any:
    model, missing = open_model(source, config=config, subfolder=folder)
    unused = ("pooler", "decoder") if _has_decoder(model) else ("pooler",)
    require_weights(model, missing, unused)
    return model


def of_texts(model: Any, tokenizer: Any, recipe: Recipe, texts: list[str]) -> np.ndarray:
    inputs = [recipe.tokens(tokenizer, text) for text in texts]
    # GPT-2 has no token for an empty text. A stand-in gives the row its width.
    empty = [i for i, tokens in enumerate(inputs) if not tokens["input_ids"].numel()]
    for position in empty:
        inputs[position] = recipe.tokens(tokenizer, "empty")
    skipped = _unpooled_tokens(tokenizer, recipe)
    features = by_shape(inputs, partial(_features, model, recipe, skipped), model.device)
    features[empty] = 0
    return features


def _unpooled_tokens(tokenizer: Any, recipe: Recipe) -> int:
    if recipe.include_prompt or not recipe.prompt:
        return 0
    ids = recipe.tokens(tokenizer, "")["input_ids"][0].tolist()
    has_end_mark = ids[-1] in tokenizer.all_special_ids
    return len(ids) - has_end_mark


def _features(model: Any, recipe: Recipe, skipped: int, **tokens: Any) -> Any:
    import torch

    encoder = model.get_encoder() if _has_decoder(model) else model
    hidden = encoder(**tokens).last_hidden_state
    first = min(skipped, hidden.shape[1] - 1)
    features = torch.cat([pool(mode, hidden, first) for mode in recipe.pooling], dim=1)
    for layer in recipe.layers:
        features = apply_layer(layer, features)
    return features


def _has_decoder(model: Any) -> bool:
    """The configuration of a T5 that was saved without its decoder denies having one."""
    has_both = hasattr(model, "encoder") and hasattr(model, "decoder")
    return model.config.is_encoder_decoder or has_both
