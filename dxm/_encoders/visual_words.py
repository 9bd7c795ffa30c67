"""A bag of SIFT words."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from PIL import Image
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics import pairwise_distances_argmin

from dxm._errors import InputError

WORDS, FIT_DESCRIPTORS = 500, 200  # descriptors taken from each training image


def _descriptors(image: Image.Image) -> np.ndarray:
    import cv2

    _, found = cv2.SIFT.create().detectAndCompute(np.asarray(image.convert("L")), None)
    return np.empty((0, 128), np.float32) if found is None else found


def fit(images: Iterable[Image.Image], size: int | None, seed: int) -> dict[str, Any]:
    rng, size = np.random.default_rng(seed), size or WORDS
    sample = np.vstack([rng.permutation(_descriptors(image))[:FIT_DESCRIPTORS] for image in images])
    if len(sample) < size:
        raise InputError(
            f"The training images have {len(sample)} SIFT descriptors, too few for {size} words. "
            "Ask for fewer, as in --image-encoder sift:32."
        )
    return {
        "words": MiniBatchKMeans(size, batch_size=4096, random_state=seed)
        .fit(sample)
        .cluster_centers_
    }


def load(state: dict[str, Any]) -> Callable[[list[Image.Image]], np.ndarray]:
    words = state["words"].astype(float)

    def counts(image: Image.Image) -> np.ndarray:
        found = _descriptors(image).astype(float)
        nearest = pairwise_distances_argmin(found, words) if len(found) else np.empty(0, int)
        return np.bincount(nearest, minlength=len(words))

    return lambda images: np.array([counts(image) for image in images], np.float32)
