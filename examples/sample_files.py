"""Write the synthetic files that the manual's examples read, into the folder samples/.

python examples/sample_files.py
"""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
from PIL import Image, ImageDraw

COLOURS = ("red", "green", "blue", "orange")
CORNERS = {"triangle": 3, "square": 4, "circle": 60}


def write_embeddings(folder, rng):
    """200 images with five captions each, from a better text encoder and from a worse one."""
    images = rng.normal(size=(200, 32))
    meanings = images.repeat(5, axis=0)
    np.save(folder / "image.npy", images)
    np.save(folder / "text.npy", meanings + 2.0 * rng.normal(size=meanings.shape))
    np.save(folder / "text_small.npy", meanings + 2.5 * rng.normal(size=meanings.shape))


def write_features(folder, rng):
    """The same 120 labelled pairs as a paper's MATLAB file and as a table."""
    classes = np.arange(120) % 3
    topics = rng.normal(size=(3, 5))[classes] + rng.normal(size=(120, 5))
    images = topics @ rng.normal(size=(5, 12)) + rng.normal(size=(120, 12))
    texts = topics @ rng.normal(size=(5, 8)) + rng.normal(size=(120, 8))
    variables = {}
    for name, values in {"I": images, "T": texts, "L": classes + 1}.items():
        variables[f"{name}_tr"] = values[:90]
        variables[f"{name}_te"] = values[90:]
    scipy.io.savemat(folder / "paper.mat", variables)
    scipy.io.savemat(folder / "odd.mat", {"I": images, "T": texts, "anno": classes + 1})
    table = {
        "id": [f"item-{row}" for row in range(120)],
        "label": np.array(["bird", "boat", "bus"])[classes],
        "year": rng.integers(1950, 2020, 120),
        "image": list(images),
        "text": list(texts),
    }
    pd.DataFrame(table).to_parquet(folder / "items.parquet")


def write_pictures(folder, rng):
    """48 drawings of coloured shapes, and a table with their captions."""
    folder.mkdir(exist_ok=True)
    rows = []
    for colour, shape, number in product(COLOURS, CORNERS, range(4)):
        picture = Image.new("RGB", (96, 96), "white")
        bounds = (*rng.integers(38, 58, 2).tolist(), int(rng.integers(20, 36)))
        ImageDraw.Draw(picture).regular_polygon(bounds, CORNERS[shape], fill=colour)
        name = f"{colour}-{shape}-{number}.png"
        picture.save(folder / name)
        rows.append((name, f"a {colour} {shape}", colour, rng.integers(1950, 2020)))
    table = pd.DataFrame(rows, columns=["image", "text", "label", "year"])
    table.to_csv(folder / "pairs.csv", index=False)


if __name__ == "__main__":
    samples = Path("samples")
    samples.mkdir(exist_ok=True)
    seeded = np.random.default_rng(0)
    write_embeddings(samples, seeded)
    write_features(samples, seeded)
    write_pictures(samples / "shapes", seeded)
