"""What `dxm extract` spends on a pair, for each encoder and precision, and on opening images.

    python benchmarks/encoding.py PASCAL_FOLDER [--pairs 16] [--avx2]

Every figure is CPU time on one thread, the best of some turns that alternate with its peer's.
`precision.py` compares what the two precisions retrieve.
"""

import argparse
import csv
import os
import tempfile
from functools import partial
from pathlib import Path

import machine
import numpy as np
from PIL import Image

from dxm._encoders.features import preview
from dxm._encoders.images import inspect_images, open_image
from dxm._encoders.pretrained.encoder import Pretrained
from dxm._encoders.pretrained.recipe import PRECISIONS
from dxm._jobs.extract import DEFAULT_ENCODERS
from dxm._plugins.encoders import SHORT_NAMES

ENCODERS = {
    "default": DEFAULT_ENCODERS,
    "siglip": dict.fromkeys(("image", "text"), SHORT_NAMES["siglip"]),
}
CAMERAS = [(4000, 3000), (6000, 4000)]
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def in_turns(functions, turns):
    """The best time of each function, and its result."""
    rounds = [[machine.timed(function) for function in functions] for _ in range(turns)]
    seconds = np.min([[time for time, _ in one] for one in rounds], axis=0)
    return seconds, [result for _, result in rounds[-1]]


def camera_jpeg(photograph, size, path):
    """Synthetic: an enlarged photograph, with a sensor's noise so that it is as hard to decode."""
    pixels = np.asarray(open_image(photograph).resize(size), np.int16)
    noise = np.random.default_rng(0).integers(-10, 11, (*pixels.shape[:2], 1), np.int16)
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(path, quality=92)
    return str(path)


def opening_row(name, paths):
    functions = [
        lambda: [Image.open(path).convert("RGB").size for path in paths],
        lambda: inspect_images(paths),
        lambda: [preview(open_image(path)) for path in paths],
    ]
    seconds, _ = in_turns(functions, turns=3)
    plain, checking, opening = 1000 * seconds / len(paths)
    megabytes = np.mean([os.path.getsize(path) for path in paths]) / 1e6
    times = [f"{value:.1f}" for value in (checking, opening, plain)]
    return [name, f"{megabytes:.2f}", *times, f"{(checking + opening) / plain:.2f}"]


def report_opening(photographs):
    rows = [opening_row("Pascal", photographs)]
    with tempfile.TemporaryDirectory() as folder:
        for width, height in CAMERAS:
            path = camera_jpeg(photographs[0], (width, height), Path(folder, "camera.jpg"))
            rows.append(opening_row(f"Synthetic, {width} × {height}", [path]))
    header = ["JPEG", "MB", "Check, ms", "Open, ms", "One full decoding, ms", "Both / full"]
    machine.table(header, rows)


def measure(source, modality, items, turns):
    """Milliseconds an item in each precision, and the least cosine between their features."""
    encoders = [Pretrained(source=source, modality=modality, precision=one) for one in PRECISIONS]
    functions = [partial(encoder.fit([]).transform, items) for encoder in encoders]
    seconds, (exact, near) = in_turns(functions, turns)
    lengths = np.linalg.norm(exact, axis=1) * np.linalg.norm(near, axis=1)
    return 1000 * seconds / len(items), min((exact * near).sum(axis=1) / lengths)


def report_encoders(items, turns):
    rows = []
    for name, sources in ENCODERS.items():
        image, image_cosine = measure(sources["image"], "image", items["image"], turns)
        text, text_cosine = measure(sources["text"], "text", items["text"], turns)
        pair = image + text
        cosines = ["1", f"{image_cosine:.4f} / {text_cosine:.4f}"]
        for row, precision in enumerate(PRECISIONS):
            times = [f"{column[row]:.0f}" for column in (image, text, pair)]
            rows.append([name, precision, *times, f"{pair[0] / pair[row]:.2f}", cosines[row]])
    header = ["Encoders", "Precision", "Image, ms", "Text, ms", "Pair, ms", "Speed", "Least cosine"]
    machine.table(header, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pascal", type=Path, help="a folder with pairs.csv and its images")
    parser.add_argument("--pairs", type=int, default=16)
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--avx2", action="store_true", help="keep PyTorch to AVX2")
    options = parser.parse_args()
    if options.avx2:
        os.environ.update(AVX2)  # PyTorch is not imported yet
    machine.describe("torch", "transformers", "pillow")
    with (options.pascal / "pairs.csv").open(encoding="utf-8") as table:
        training = [row for row in csv.DictReader(table) if row["split"] == "train"]
    pairs = training[:: len(training) // options.pairs][: options.pairs]
    photographs = [str(options.pascal / row["image"]) for row in pairs]
    report_opening(photographs)
    items = {"image": list(map(open_image, photographs)), "text": [row["text"] for row in pairs]}
    report_encoders(items, options.turns)


if __name__ == "__main__":
    main()
