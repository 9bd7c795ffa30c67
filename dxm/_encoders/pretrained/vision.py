"""Models of images alone."""

from typing import Any

from dxm._encoders.pretrained.checkpoints import open_model, require_weights
from dxm._encoders.pretrained.recipe import Recipe


def open_vision_model(source: str, config: Any) -> tuple[Any, Recipe]:
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0  # it hides patches at random, even when it isn't training
    model, missing = open_model(source, config=config)
    has_pooler = not any(name.startswith("pooler.") for name in missing)
    # BEiT and its kin leave their last normalisation to the pooler.
    recipe = Recipe(trained_pooler=has_pooler and getattr(config, "use_mean_pooling", False))
    require_weights(model, missing, unused=("pooler",) if _pooler_has_weights(model) else ())
    return model, recipe


def features(model: Any, recipe: Recipe, pixel_values: Any) -> Any:
    """The pooled features, else the mean of a feature map, else the class token."""
    output = model(pixel_values=pixel_values, **_patch_order(model, pixel_values))
    pooled = getattr(output, "pooler_output", None)
    # A pooler with weights of its own is often untrained: classifiers' checkpoints leave it out.
    if pooled is not None and (recipe.trained_pooler or not _pooler_has_weights(model)):
        return pooled.flatten(1)
    hidden = output.last_hidden_state
    return hidden.mean((2, 3)) if hidden.ndim == 4 else hidden[:, 0]


def _pooler_has_weights(model: Any) -> bool:
    pooler = getattr(model, "pooler", None)
    return pooler is not None and bool(list(pooler.parameters()))


def _patch_order(model: Any, pixels: Any) -> dict[str, Any]:
    """ViT-MAE shuffles its patches unless it is given their order."""
    import torch

    if model.config.model_type != "vit_mae":
        return {}
    order = torch.arange(model.embeddings.patch_embeddings.num_patches, dtype=torch.float32)
    return {"noise": order.to(pixels.device).expand(len(pixels), -1)}
