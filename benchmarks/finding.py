"""Finding the item as well as its class, with many labels, few or none.

    python benchmarks/finding.py DATA_FOLDER WORK_FOLDER [items|few|none|classes ...]

It prints the tables of docs/finding.md. Finished extractions and runs in WORK_FOLDER are reused.
"""

import resource
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import permutations
from multiprocessing import get_context
from pathlib import Path

import machine

# isort: split
import numpy as np
from real_data import datasets

import dxm

BY_PAIR = ["pair_recall@1", "pair_recall@10"]
LABELS_A_CLASS = 3


def photographs(source, folder, encoder=None):
    name = f"photographs-{encoder}" if encoder else "photographs"
    return dxm.extract(Path(source, "pascal/pairs.csv"), Path(folder, name), encoder=encoder)


def figures(model, features, labels, metrics):
    """The means over all directions."""
    vectors = {m: model.transform(rows, m) for m, rows in features.items()}
    values = []
    for source, target in permutations(features, 2):
        scores = model.make_scorer(vectors[target], source, target)(vectors[source])
        values.append(list(dxm.metrics.evaluate(scores, labels, labels, metrics=metrics).values()))
    return np.mean(values, axis=0)


def cells(values):
    return [f"{value:.3f}" for value in values]


def items(source, folder):
    rows = []
    for encoder, methods in {None: ["ksrsm"], "siglip": ["cosine", "ksrsm"]}.items():
        data = photographs(source, folder, encoder)
        for method in methods:
            output = Path(folder, f"items-{encoder}-{method}")
            scores = dxm.run(data, output, method, metrics=BY_PAIR).to_frame().mean()
            rows.append([encoder or "default", f"`{method}`", *cells(scores[["map", *BY_PAIR]])])
    machine.table(["Encoders", "Method", "MAP", "Recall@1", "Recall@10"], rows)


def few(source, folder):
    """The same few labelled rows, alone and beside the others without their labels."""
    sets = {"Pascal photographs": photographs(source, folder)} | datasets(source, folder)
    rows = []
    for name, data in sets.items():
        draws = 5 if name == "Pascal photographs" else 1
        maps = np.mean([with_few_labels(data, seed) for seed in range(draws)], axis=0)
        rows.append([name, str(draws), *cells(maps)])
    machine.table(["Data", "Draws", "Labelled rows alone", "With the unlabelled rows"], rows)


def with_few_labels(data, seed):
    train, test = data["train"], data["test"]
    labels = np.asarray(train.labels)
    marks = labels.astype(bool) if labels.ndim == 2 else labels[:, None] == np.unique(labels)
    order = np.random.default_rng(seed).permutation(len(train))
    known = np.unique(np.concatenate([order[one[order]][:LABELS_A_CLASS] for one in marks.T]))
    partial = np.zeros_like(marks)
    partial[known] = marks[known]
    alone = dxm.KernelSRSM().fit({m: x[known] for m, x in train.features.items()}, marks[known])
    helped = dxm.KernelSRSM().fit(train.features, partial)
    return [figures(model, test.features, test.labels, ["map"])[0] for model in (alone, helped)]


def none(source, folder):
    corel = Path(source, "corel5k")
    keywords = {"text": corel / "Corel5k.xml"}
    sets = {
        "Pascal photographs": photographs(source, folder),
        "Pascal": datasets(source, folder)["Pascal"],
        "Corel5k": dxm.import_dataset(corel, Path(folder, "Corel5k"), mapping=keywords),
    }
    rows = []
    for name, data in sets.items():
        for method, model in {"cca": dxm.CCA(), "ksrsm": dxm.KernelSRSM()}.items():
            model.fit(data["train"].features)
            values = figures(model, data["test"].features, None, BY_PAIR)
            rows.append([name, f"`{method}`", *cells(values)])
    machine.table(["Data", "Method", "Recall@1", "Recall@10"], rows)


def classes(source, folder):
    """Each case has a process of its own, so that its peak memory is its own."""
    rows = []
    for n_classes in (10, 1000, 4000):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            seconds, peak, *maps = pool.submit(with_classes, n_classes).result()
        rows.append([f"{n_classes:,}", f"{seconds:.0f}", f"{peak / 1e9:.2f}", *cells(maps)])
    machine.table(["Classes", "CPU seconds", "Peak GB", "MAP", "MAP of `cca`"], rows)


def with_classes(n_classes):
    """4,000 synthetic training pairs, and 1,000 test pairs of up to 500 of their classes."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(n_classes, 32))
    maps = {"image": rng.normal(size=(32, 128)), "text": rng.normal(size=(32, 64))}

    def pairs(labels):
        hidden = centres[labels] + 0.7 * rng.normal(size=(len(labels), 32))
        views = {m: rng.normal(hidden, 0.7) @ matrix for m, matrix in maps.items()}
        return {m: rng.normal(view, 3.0) for m, view in views.items()}

    labels = np.arange(4000) % n_classes
    asked = np.arange(1000) % min(n_classes, 500)
    train, test = pairs(labels), pairs(asked)
    dxm.KernelSRSM().fit(pairs(labels[:40] % 2), labels[:40] % 2)  # loads the compiled kernels
    seconds, [ours] = machine.timed(
        lambda: figures(dxm.KernelSRSM().fit(train, labels), test, asked, ["map"])
    )
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak, ours, figures(dxm.CCA().fit(train), test, asked, ["map"])[0]


def main(source, folder, *parts):
    warnings.simplefilter("ignore", dxm.DxmWarning)
    machine.describe()
    for part in (items, few, none, classes):
        if not parts or part.__name__ in parts:
            part(source, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
