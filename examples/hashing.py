"""A hashing method, whose codes dxm ranks by Hamming distance. From this folder:

dxm benchmark data.zarr -o study --method 'hashing:Hash bits=16,32,64' --queries 500 --repeats 5
"""

import numpy as np

import dxm


class Hash(dxm.Method):
    """Gives each class a random code, and regresses each modality on the codes of its labels."""

    supervised = True
    symmetric = True

    def __init__(self, *, bits=32, ridge=10.0, random_state=0):
        self.bits = bits
        self.ridge = ridge
        self.random_state = random_state

    def fit(self, features, labels=None):
        labels = np.asarray(labels)
        marks = labels if labels.ndim == 2 else labels[:, None] == np.unique(labels)
        planes = np.random.default_rng(self.random_state).normal(size=(marks.shape[1], self.bits))
        codes = np.sign((marks - marks.mean(axis=0)) @ planes)
        self.means_ = {}
        self.maps_ = {}
        for modality, rows in features.items():
            rows = np.asarray(rows, float)
            self.means_[modality] = rows.mean(axis=0)
            centred = rows - self.means_[modality]
            gram = centred.T @ centred + self.ridge * np.eye(rows.shape[1])
            self.maps_[modality] = np.linalg.solve(gram, centred.T @ codes)
        return self

    def transform(self, rows, modality, target=None):
        """Two codes of -1 and 1 have the inner product bits - 2 * their Hamming distance."""
        projected = (np.asarray(rows) - self.means_[modality]) @ self.maps_[modality]
        return np.where(projected > 0, 1.0, -1.0)
