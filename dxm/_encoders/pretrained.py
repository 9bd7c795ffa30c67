"""Pretrained encoders, through transformers. Their files are kept, so none is fetched twice."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from dxm._errors import InputError
from dxm._store.store import temporary_directory

BATCH, LONGEST_TEXT = 16, 512


def _open(source: str, modality: str) -> tuple[Any, Any]:
    """Only safetensors are read, and none of a model's own code is run."""
    import torch
    import transformers
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    preparer: Any = AutoImageProcessor if modality == "image" else transformers.AutoTokenizer
    model = transformers.AutoModel.from_pretrained(
        source, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
    )
    return model.eval(), preparer.from_pretrained(source, trust_remote_code=False)


def fit(source: str, modality: str, example: Any) -> dict[str, Any]:
    try:
        model, preparer = _open(source, modality)
        _encode(model, preparer, modality, [example])
    except Exception as error:  # transformers has no one class for a model that won't do
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"Can't use {source!r} as {modality} encoder: {cause}. Name a Hugging Face model or a "
            "folder with safetensors weights, or one of sift, bow, tfidf and lda."
        ) from None
    with temporary_directory() as folder:
        model.save_pretrained(folder)
        preparer.save_pretrained(folder)
        files = [path for path in sorted(Path(folder).iterdir()) if path.is_file()]
        return {"files": {path.name: np.fromfile(path, np.uint8) for path in files}}


def load(state: dict[str, Any], modality: str) -> Callable[[list[Any]], np.ndarray]:
    with temporary_directory() as folder:
        for name, content in state["files"].items():
            content.tofile(Path(folder, Path(name).name))
        model, preparer = _open(folder, modality)

    def encode(items: list[Any]) -> np.ndarray:
        batches = (items[start : start + BATCH] for start in range(0, len(items), BATCH))
        return np.vstack([_encode(model, preparer, modality, batch) for batch in batches])

    return encode


def _encode(model: Any, preparer: Any, modality: str, items: list[Any]) -> np.ndarray:
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in a worker, so that their number can't change a feature
    try:
        with torch.inference_mode():
            return (_of_images if modality == "image" else _of_texts)(
                model, preparer, items
            ).numpy()
    finally:
        torch.set_num_threads(threads)


def _of_images(model: Any, processor: Any, images: list[Any]) -> Any:
    """A two-tower model's embedding, else the pooled features, else the class token."""
    pixels = processor(images=images, return_tensors="pt")["pixel_values"]
    if hasattr(model, "get_image_features"):
        return model.get_image_features(pixel_values=pixels).pooler_output
    output, pooler = model(pixel_values=pixels), getattr(model, "pooler", None)
    # A pooler with weights of its own is often untrained: classifiers' checkpoints leave it out.
    if getattr(output, "pooler_output", None) is not None and not (
        pooler and list(pooler.parameters())
    ):
        return output.pooler_output.flatten(1)
    hidden = output.last_hidden_state
    return hidden.mean((2, 3)) if hidden.ndim == 4 else hidden[:, 0]


def _of_texts(model: Any, tokenizer: Any, texts: list[str]) -> Any:
    """A two-tower model's embedding, else the mean over tokens."""
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    longest = min(tokenizer.model_max_length, LONGEST_TEXT)
    tokens = tokenizer(
        texts, padding=True, truncation=True, max_length=longest, return_tensors="pt"
    )
    if hasattr(model, "get_text_features"):
        return model.get_text_features(**tokens).pooler_output
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    mask = tokens["attention_mask"][..., None]
    return (encoder(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1).clamp(min=1)
