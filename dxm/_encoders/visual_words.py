"""A bag of SIFT words."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from PIL import Image
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics import pairwise_distances_argmin

from dxm._encoders.built_in import BuiltInEncoder
from dxm._errors import InputError

FIT_DESCRIPTORS = 200  # taken from each training image


class Sift(BuiltInEncoder):
    """Counts of an image's SIFT descriptors, each as the nearest of ``size`` visual words.

    The words are the k-means centres of the training images' descriptors.
    """

    modality = "image"
    fit_items = 1000
    _name = "sift"
    _needs = ("cv2",)

    def __init__(self, *, size: int = 500, random_state: int = 0) -> None:
        self.size = size
        self.random_state = random_state

    def fit(self, items: Sequence[Image.Image]) -> Self:
        rng = np.random.default_rng(self.random_state)
        shuffled = (rng.permutation(_descriptors(image)) for image in items)
        sample = np.vstack([descriptors[:FIT_DESCRIPTORS] for descriptors in shuffled])
        if len(sample) < self.size:
            raise InputError(
                f"The training images have {len(sample)} SIFT descriptors, too few for "
                f"{self.size} words. Ask for fewer, as in --image-encoder sift:32."
            )
        k_means = MiniBatchKMeans(self.size, batch_size=4096, random_state=self.random_state)
        self.words_ = k_means.fit(sample).cluster_centers_
        return self

    def transform(self, items: Sequence[Image.Image]) -> np.ndarray:
        words = self.words_.astype(float)
        return np.array([_counts(image, words) for image in items], np.float32)


def _descriptors(image: Image.Image) -> np.ndarray:
    import cv2

    grey = np.asarray(image.convert("L"))
    _, found = cv2.SIFT.create().detectAndCompute(grey, None)
    return np.empty((0, 128), np.float32) if found is None else found


def _counts(image: Image.Image, words: np.ndarray) -> np.ndarray:
    descriptors = _descriptors(image).astype(float)
    if not len(descriptors):
        return np.zeros(len(words), int)
    nearest = pairwise_distances_argmin(descriptors, words)
    return np.bincount(nearest, minlength=len(words))
