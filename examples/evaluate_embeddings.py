"""Print recall at 1, 5 and 10 for embeddings that share a space, by the protocol of COCO.

python examples/evaluate_embeddings.py samples/image.npy samples/text.npy

With five times as many texts as images, texts 0 to 4 are the captions of image 0, and so on.
"""

import argparse
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import dxm

METRICS = ["pair_recall@1", "pair_recall@5", "pair_recall@10"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", help="a file with a row for each image")
parser.add_argument("texts", help="a file with a row for each caption")
arguments = parser.parse_args()

warnings.filterwarnings("ignore", "There is no train split")  # cosine needs none

with TemporaryDirectory() as folder:
    mapping = {"test/image": arguments.images, "test/text": arguments.texts}
    data = dxm.import_dataset(None, Path(folder, "data.zarr"), mapping=mapping)
    result = dxm.run(data, Path(folder, "run"), "cosine", metrics=METRICS)

print(result.to_frame()[METRICS])
