"""A synthetic data set, for trying dxm at a real collection's size."""

import os
from pathlib import Path

import numpy as np

from dxm._data import parameters as rules
from dxm._data.input_rows import InputRows, reader_of
from dxm._data.labels import Labels
from dxm._data.splitting import subset
from dxm._errors import InputError
from dxm._io.layouts.releases import finder, read_labels_only
from dxm._io.twin import SIZES, Twin, draw_labels
from dxm._io.variable import ReadOptions, require_path
from dxm._store.dataset import Dataset
from dxm._store.dataset_writer import write_dataset
from dxm._store.files import Location
from dxm._store.transaction import writing

SCALE = rules.Rule(
    "a number above 0 and up to 100", lambda x: rules.POSITIVE.accepts(x) and x <= 100
)


def synth(
    output: Location,
    *,
    like: str = "nuswide",
    labels: str | os.PathLike[str] | None = None,
    scale: float = 1.0,
    top_classes: int | None = None,
    single_label: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> Dataset:
    """Write a seeded synthetic twin of NUS-WIDE. It is marked as synthetic wherever it shows.

    Parameters
    ----------
    labels
        A folder with NUS-WIDE's real labels. Without it, labels are drawn too.
    scale
        Multiplies the 161,789 training and 107,859 test rows.
    top_classes, single_label
        The papers' subsets, as in ``import_dataset``.
    """
    rules.one_of("nuswide").check("like", like)
    SCALE.check("scale", scale)
    (rules.COUNT | rules.NONE).check("top_classes", top_classes)
    rules.COUNT_OR_ZERO.check("seed", seed)
    rng = np.random.default_rng([seed, 4])
    with writing(output, overwrite, [labels]) as out:
        if labels is None:
            known = {name: draw_labels(size, rng) for name, size in SIZES.items()}
        else:
            require_path(folder := Path(labels).expanduser())
            known = read_labels_only(finder(folder, folder), ReadOptions())
        parts = subset(list(known.values()), top_classes, single_label)
        twin, splits = Twin(len(parts[0][1].classes), seed), {}
        for number, (name, (_, whole)) in enumerate(zip(known, parts, strict=True)):
            part = _scaled(whole, scale, rng)
            features = {"image": twin.images(part, number), "text": twin.tags(part, number)}
            ids = [f"synthetic-{name}-{row}" for row in range(len(part))]
            splits[name] = InputRows({m: reader_of(one) for m, one in features.items()}, part, ids)
        return write_dataset(out, splits, synthetic=True, independent_groups=True)


def _scaled(labels: Labels, scale: float, rng: np.random.Generator) -> Labels:
    """Whole repeats of the rows, then a sample of them in their order."""
    wanted = round(scale * len(labels))
    if not wanted:
        raise InputError(f"A scale of {scale} leaves no rows.")
    repeats, rest = divmod(wanted, len(labels))
    sample = np.sort(rng.choice(len(labels), rest, replace=False))
    return labels[np.concatenate([np.tile(np.arange(len(labels)), repeats), sample])]
