"""Two-tower models, which put images and texts in one space."""

from functools import partial
from typing import Any

import numpy as np

from dxm._encoders.pretrained.batches import by_shape
from dxm._encoders.pretrained.checkpoints import open_model, quiet_transformers, require_weights
from dxm._encoders.pretrained.recipe import LONGEST_TEXT, Recipe

#: The classes that hold one tower with its projection. Other models are kept whole.
TOWER_CLASSES = {
    ("siglip", "image"): "SiglipVisionModel",
    ("siglip", "text"): "SiglipTextModel",
    ("siglip2", "image"): "Siglip2VisionModel",
    ("siglip2", "text"): "Siglip2TextModel",
    ("clip", "image"): "CLIPVisionModelWithProjection",
    ("clip", "text"): "CLIPTextModelWithProjection",
    ("metaclip_2", "image"): "MetaClip2VisionModelWithProjection",
    ("metaclip_2", "text"): "MetaClip2TextModelWithProjection",
}
#: These were trained on padded lower-case texts, and pool the last position.
SIGLIPS = ("siglip", "siglip2")


def has_two_towers(config: Any) -> bool:
    cls = quiet_transformers().MODEL_MAPPING.get(type(config), None)
    return hasattr(cls, "get_image_features") and hasattr(cls, "get_text_features")


def class_name(model_type: str | None, modality: str) -> str:
    return TOWER_CLASSES.get((model_type or "", modality), "AutoModel")


def open_tower(source: str, config: Any, modality: str) -> Any:
    name = class_name(config.model_type, modality)
    if name != "AutoModel":
        config = _tower_config(config, modality)
    model, missing = open_model(source, name, config=config)
    require_weights(model, missing)
    return model


def _tower_config(config: Any, modality: str) -> Any:
    tower = config.vision_config if modality == "image" else config.text_config
    if hasattr(config, "projection_dim"):  # a tower's own value is often a stale default
        tower.projection_dim = config.projection_dim
    return tower


def recipe_for(config: Any, preprocessor: Any, modality: str) -> Recipe:
    if modality == "image":
        return Recipe(towers=config.model_type)
    positions = getattr(config.text_config, "max_position_embeddings", LONGEST_TEXT)
    if config.model_type in SIGLIPS:
        return Recipe(towers=config.model_type, length=positions, padded=True, lower_case=True)
    return Recipe(towers=config.model_type, length=min(positions, preprocessor.model_max_length))


def unit_embeddings(model: Any, modality: str, **inputs: Any) -> Any:
    import torch

    run = getattr(model, f"get_{modality}_features", model)
    output = run(**inputs)
    projected = getattr(output, f"{modality}_embeds", None)
    embeddings = output.pooler_output if projected is None else projected
    return torch.nn.functional.normalize(embeddings, dim=-1)


def of_texts(model: Any, tokenizer: Any, recipe: Recipe, texts: list[str]) -> np.ndarray:
    options = {
        "padding": recipe.padded and "max_length",
        "return_attention_mask": not recipe.padded,
    }
    inputs = [recipe.tokens(tokenizer, text, **options) for text in texts]
    return by_shape(inputs, partial(unit_embeddings, model, "text"), model.device)
