"""Pretrained encoders, through transformers. Their files are kept, so none is fetched twice."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from dxm._encoders.built_in import BuiltIn
from dxm._errors import InputError
from dxm._store.store import temporary_directory

BATCH = 16
LONGEST_TEXT = 512


class Pretrained(BuiltIn):
    """The model that ``source`` names: a Hugging Face name or a folder."""

    fit_items = 0
    _name = "pretrained"
    _needs = ("torch", "transformers")

    def __init__(self, *, source: str, modality: str) -> None:
        self.source = source
        self.modality = modality

    def fit(self, items: list[Any]) -> Self:
        """Fetch the model, try it and keep its files. It learns nothing from ``items``."""
        example = Image.new("RGB", (64, 64)) if self.modality == "image" else "example"
        try:
            self._open(self.source)
            self._encode([example])
        except Exception as error:  # transformers has no one class for a model that won't do
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(
                f"Can't use {self.source!r} as {self.modality} encoder: {cause}. Name a Hugging "
                "Face model, a folder with safetensors weights, one of sift, bow, tfidf and lda, "
                "or a class of your own as MODULE:CLASS."
            ) from None
        with temporary_directory() as folder:
            self._model.save_pretrained(folder)
            self._preparer.save_pretrained(folder)
            files = [path for path in sorted(Path(folder).iterdir()) if path.is_file()]
            self.files_ = {path.name: np.fromfile(path, np.uint8) for path in files}
        return self

    def transform(self, items: list[Any]) -> np.ndarray:
        batches = (items[start : start + BATCH] for start in range(0, len(items), BATCH))
        return np.vstack([self._encode(batch) for batch in batches])

    @classmethod
    def _from_tree(cls, saved: dict[str, Any]) -> Self:
        """It keeps the open model alone, since the files would double its memory."""
        with temporary_directory() as folder:
            for name, content in saved["files"].items():
                content.tofile(Path(folder, Path(name).name))
            encoder = cls(source=folder, modality=saved["modality"])
            encoder._open(folder)
        return encoder

    def _weights(self) -> Iterable[np.ndarray]:
        return [content for name, content in self.files_.items() if name.endswith("safetensors")]

    def _open(self, source: str) -> None:
        self._model, self._preparer = _model_and_preparer(source, self.modality)

    def _encode(self, batch: list[Any]) -> np.ndarray:
        import torch

        embed = _of_images if self.modality == "image" else _of_texts
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # as in a worker, so that their number can't change a feature
        try:
            with torch.inference_mode():
                return embed(self._model, self._preparer, batch).numpy()
        finally:
            torch.set_num_threads(threads)


def _model_and_preparer(source: str, modality: str | None) -> tuple[Any, Any]:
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


def _of_images(model: Any, processor: Any, images: list[Any]) -> Any:
    """A two-tower model's embedding, else the pooled features, else the class token."""
    pixels = processor(images=images, return_tensors="pt")["pixel_values"]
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
    )
    if hasattr(model, "get_text_features"):
        return model.get_text_features(**tokens).pooler_output
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    mask = tokens["attention_mask"][..., None]
    hidden = encoder(**tokens).last_hidden_state
    return (hidden * mask).sum(1) / mask.sum(1).clamp(min=1)
