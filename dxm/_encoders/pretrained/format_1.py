"""How the pretrained encoders in stores of format 1 compute their features.

Models were fitted on their features, so this code must stay as it is, faults and all.
"""

from typing import Any

import numpy as np

BATCH = 16
LONGEST_TEXT = 512


def features(model: Any, preprocessor: Any, modality: str, items: list[Any]) -> np.ndarray:
    embed = _of_images if modality == "image" else _of_texts
    batches = (items[start : start + BATCH] for start in range(0, len(items), BATCH))
    return np.vstack([embed(model, preprocessor, batch).cpu().numpy() for batch in batches])


def _of_images(model: Any, processor: Any, images: list[Any]) -> Any:
    """A two-tower model's embedding, else the pooled features, else the class token."""
    pixels = processor(images=images, return_tensors="pt")["pixel_values"].to(model.device)
    if hasattr(model, "get_image_features"):
        return model.get_image_features(pixel_values=pixels).pooler_output
    output = model(pixel_values=pixels)
    pooler = getattr(model, "pooler", None)
    # A pooler with weights of its own is often untrained: classifiers' checkpoints leave it out.
    pooler_has_weights = pooler and list(pooler.parameters())
    if getattr(output, "pooler_output", None) is not None and not pooler_has_weights:
        return output.pooler_output.flatten(1)
    hidden = output.last_hidden_state
    return hidden.mean((2, 3)) if hidden.ndim == 4 else hidden[:, 0]


def _of_texts(model: Any, tokenizer: Any, texts: list[str]) -> Any:
    """A two-tower model's embedding, else the mean over tokens."""
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    longest = min(tokenizer.model_max_length, LONGEST_TEXT)
    tokens = tokenizer(
        texts, padding=True, truncation=True, max_length=longest, return_tensors="pt"
    ).to(model.device)
    if hasattr(model, "get_text_features"):
        return model.get_text_features(**tokens).pooler_output
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    mask = tokens["attention_mask"][..., None]
    hidden = encoder(**tokens).last_hidden_state
    return (hidden * mask).sum(1) / mask.sum(1).clamp(min=1)
