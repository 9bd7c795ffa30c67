"""Two encoders of one's own. In this folder, with a table of images and texts:

dxm extract pairs.csv -o data.zarr --image-encoder my_encoder:Colours \
    --text-encoder my_encoder:Trigrams
"""

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

import dxm


class Colours(dxm.Encoder):
    """The share of an image's pixels in each cell of the RGB cube."""

    modality = "image"

    def __init__(self, *, bins=4):
        self.bins = bins

    def transform(self, items):
        rows = []
        for image in items:
            pixels = np.asarray(image).reshape(-1, 3)
            counts, _ = np.histogramdd(pixels, self.bins, range=[(0, 256)] * 3)
            rows.append(counts.ravel() / len(pixels))
        return rows


class Trigrams(dxm.Encoder):
    """Counts of the training texts' commonest runs of three letters."""

    modality = "text"

    def __init__(self, *, size=2000):
        self.size = size

    def fit(self, items):
        counter = CountVectorizer(analyzer="char_wb", ngram_range=(3, 3), max_features=self.size)
        self.trigrams_ = counter.fit(items).get_feature_names_out()
        return self

    def transform(self, items):
        counter = CountVectorizer(analyzer="char_wb", ngram_range=(3, 3), vocabulary=self.trigrams_)
        return counter.transform(items)


if __name__ == "__main__":
    dxm.testing.check_encoder(Colours())
    dxm.testing.check_encoder(Trigrams())
    print("Both encoders pass.")
