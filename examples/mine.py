"""A method of one's own. From this folder:

dxm run data.zarr -o runs/mine --method mine:Mine --set ridge=3
"""

import numpy as np

import dxm


class Mine(dxm.Method):
    """Ridge regression from each modality to the classes."""

    def __init__(self, *, ridge=1.0):
        self.ridge = ridge

    def fit(self, features, labels=None):
        labels = np.asarray(labels)
        marks = labels if labels.ndim == 2 else labels[:, None] == np.unique(labels)
        targets = marks - marks.mean(axis=0)
        self.means_ = {}
        self.maps_ = {}
        for modality, rows in features.items():
            rows = np.asarray(rows, float)
            mean = rows.mean(axis=0)
            centred = rows - mean
            gram = centred.T @ centred + self.ridge * np.eye(len(mean))
            self.means_[modality] = mean
            self.maps_[modality] = np.linalg.solve(gram, centred.T @ targets)
        return self

    def transform(self, rows, modality, target=None):
        return (np.asarray(rows) - self.means_[modality]) @ self.maps_[modality]
