"""Models of texts alone: tokens are pooled, and then pass through the recipe's layers."""

from functools import partial
from typing import Any

import numpy as np

from dxm._encoders.pretrained.batches import by_shape
from dxm._encoders.pretrained.checkpoints import open_model, require_weights
from dxm._encoders.pretrained.layers import apply_layer, pool
from dxm._encoders.pretrained.recipe import Recipe


def open_text_model(source: str, config: Any, folder: str) -> Any:
    model, missing = open_model(source, config=config, subfolder=folder)
    unused = ("pooler", "decoder") if _has_decoder(model) else ("pooler",)
    require_weights(model, missing, unused)
    return model


def of_texts(model: Any, tokenizer: Any, recipe: Recipe, texts: list[str]) -> np.ndarray:
    inputs = [_tokens(tokenizer, recipe, text) for text in texts]
    # GPT-2 has no token for an empty text. A stand-in gives the row its width.
    empty = [i for i, tokens in enumerate(inputs) if not tokens["input_ids"].numel()]
    for position in empty:
        inputs[position] = _tokens(tokenizer, recipe, "empty")
    skipped = _unpooled_tokens(tokenizer, recipe)
    features = by_shape(inputs, partial(_features, model, recipe, skipped), model.device)
    features[empty] = 0
    return features


def _tokens(tokenizer: Any, recipe: Recipe, text: str) -> Any:
    prompted = recipe.prompt + text
    if recipe.lower_case:
        prompted = prompted.lower()
    return tokenizer([prompted], truncation=True, max_length=recipe.length, return_tensors="pt")


def _unpooled_tokens(tokenizer: Any, recipe: Recipe) -> int:
    if recipe.include_prompt or not recipe.prompt:
        return 0
    ids = _tokens(tokenizer, recipe, "")["input_ids"][0].tolist()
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
