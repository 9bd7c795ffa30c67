"""Synthetic features with the shapes and statistics of NUS-WIDE's."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse, stats

from dxm._data.labels import Labels
from dxm._runtime.rows import ranges
from dxm._store.arrays import CHUNK_ROWS

SIZES = {"train": 161_789, "test": 107_859}
N_CLASSES = 81
N_WORDS = 500
N_TAGS = 1000
MEAN_TAGS = 5.78
UNTAGGED = 0.03
UNLABELLED = 0.22
FACTORS = 32  # hidden traits of a scene, which its image and its tags share
CLASS_SIGNAL = 0.45  # of a class on those traits, against their noise
ALBUMS = 40  # for each class; people give a whole album the same tags
IN_ALBUMS = 0.2


def draw_labels(n_rows: int, rng: np.random.Generator) -> Labels:
    """A few large classes and many small; most rows have one to three, some none."""
    counts = np.minimum(rng.geometric(0.42, n_rows), 12)
    unlabelled = rng.random(n_rows) <= UNLABELLED
    counts[unlabelled] = 0
    log_weights = -1.1 * np.log(np.arange(2, N_CLASSES + 2))
    chosen = _draw_distinct(log_weights, counts, rng)
    return Labels([f"concept{c:02}" for c in range(N_CLASSES)], chosen.astype(bool))


def _draw_distinct(
    log_weights: np.ndarray, counts: np.ndarray, rng: np.random.Generator
) -> sparse.csr_array:
    """For each row, ``counts`` columns drawn without replacement."""
    shape = (len(counts), log_weights.shape[-1])
    # With Gumbel noise added, a row's largest keys are such a draw.
    noise = -np.log(rng.standard_exponential(shape, np.float32) + 1e-30)
    keys = log_weights + noise
    bars = np.sort(keys, axis=1)[np.arange(len(counts)), -1 - counts]
    return sparse.csr_array(keys > bars[:, None], dtype=np.float32)


def _tag_counts(quantiles: np.ndarray) -> np.ndarray:
    """At least one tag, with a long tail."""
    beyond_one = MEAN_TAGS / (1 - UNTAGGED) - 1
    return 1 + stats.nbinom.ppf(quantiles, 2, 2 / (2 + beyond_one)).astype(int)


class Twin:
    """One seeded world. Each chunk has its own random stream, so none depends on another."""

    def __init__(self, n_classes: int, seed: int) -> None:
        self._seed = seed
        rng = np.random.default_rng([seed, 0])
        self._class_traits = rng.normal(0, CLASS_SIGNAL, (n_classes, FACTORS))
        self._word_rates = rng.normal(0, 0.6, N_WORDS)
        self._word_loadings = rng.normal(0, 0.7 / FACTORS**0.5, (FACTORS, N_WORDS))
        self._tag_rates = -0.8 * np.log(np.arange(N_TAGS) + 10)
        self._tag_loadings = rng.normal(0, 0.8 / FACTORS**0.5, (FACTORS, N_TAGS))
        favoured = rng.random((n_classes, N_TAGS)) < 0.02
        self._class_tags = np.where(favoured, 3.0, 0.0)
        owners = np.repeat(np.eye(n_classes + 1, n_classes), ALBUMS, axis=0)
        quantiles = (np.arange(ALBUMS) + 0.5) / ALBUMS
        lengths = np.tile(_tag_counts(quantiles), n_classes + 1)
        self._albums = _draw_distinct(self._tag_rates + owners @ self._class_tags, lengths, rng)

    def _chunks(
        self, labels: Labels, split: int, stream: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.random.Generator]]:
        for start, stop in ranges(len(labels), CHUNK_ROWS):
            marks = labels.matrix[start:stop].toarray()
            mixture = marks / np.sqrt(np.maximum(marks.sum(axis=1, keepdims=True), 1))
            shared_rng = np.random.default_rng([self._seed, 1, split, start])
            noise = shared_rng.normal(size=(len(marks), FACTORS))
            traits = mixture @ self._class_traits + noise
            rng = np.random.default_rng([self._seed, stream, split, start])
            yield mixture, traits, rng

    def images(self, labels: Labels, split: int) -> Iterator[np.ndarray]:
        """Negative binomial counts, about 450 an image."""
        for _, traits, rng in self._chunks(labels, split, 2):
            rates = np.exp(self._word_rates + traits @ self._word_loadings)
            rates *= rng.gamma(2.0, 0.5, rates.shape)
            totals = rng.lognormal(6, 0.4, (len(rates), 1))
            rates *= totals / rates.sum(axis=1, keepdims=True)
            yield rng.poisson(rates).astype(np.float32)

    def tags(self, labels: Labels, split: int) -> Iterator[sparse.csr_array]:
        for mixture, traits, rng in self._chunks(labels, split, 3):
            n = len(traits)
            log_weights = self._tag_rates + mixture @ self._class_tags + traits @ self._tag_loadings
            counts = _tag_counts(rng.uniform(1e-9, 1 - 1e-9, n))
            own = _draw_distinct(log_weights, counts, rng)

            # An album belongs to one of the row's classes, or to the unlabelled.
            class_chances = np.where(mixture > 0, rng.random(mixture.shape), 0.0)
            chances = np.column_stack([class_chances, np.full(n, 1e-12)])
            owners = chances.argmax(axis=1)
            albums = self._albums[owners * ALBUMS + rng.integers(ALBUMS, size=n)]

            untagged = sparse.csr_array(own.shape, dtype=np.float32)
            choices = sparse.vstack([own, albums, untagged], format="csr")
            kind = rng.choice(3, n, p=[1 - IN_ALBUMS - UNTAGGED, IN_ALBUMS, UNTAGGED])
            yield choices[kind * n + np.arange(n)]
