import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from dxm._cli.main import cli

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("DXM_DATA", ROOT.parent / "shared" / "data"))
NOT_OURS = "may not be redistributed"


def shared(name):
    if not (DATA / name).exists():
        pytest.skip(f"{name} {NOT_OURS}; set DXM_DATA to the folder that has it")
    return DATA / name


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def toy(n=90, seed=0, classes=("cat", "dog", "owl"), widths=(12, 8)):
    """Synthetic paired histograms that depend on their class and on each other."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(100)
    labels = np.arange(n) % len(classes)
    latent = fixed.normal(size=(len(classes), 5))[labels] + 0.8 * rng.normal(size=(n, 5))
    features = {
        name: np.exp(
            0.4 * latent @ fixed.normal(size=(5, width)) + 0.2 * rng.normal(size=(n, width))
        )
        for name, width in zip(("image", "text", "audio"), widths, strict=False)
    }
    return features, np.array(classes)[labels]


def save_toy(path, seed=0, n_train=120, n_test=150):
    arrays = {}
    for suffix, (features, labels) in (("tr", toy(n_train, seed)), ("te", toy(n_test, seed + 1))):
        arrays |= {
            f"I_{suffix}": features["image"],
            f"T_{suffix}": features["text"],
            f"L_{suffix}": labels,
        }
    np.savez(path, **arrays)
    return path


def unit(rows):
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths == 0, 1, lengths)


def mean_ap(relevant, scores):
    """By the definition, for scores without ties."""
    hits = np.take_along_axis(relevant, np.argsort(-scores, axis=1), axis=1)
    precisions = hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    return np.mean((precisions * hits).sum(axis=1) / np.maximum(hits.sum(axis=1), 1))


def command(*args, status=0):
    result = CliRunner().invoke(cli, [str(arg) for arg in args], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def command_json(*args):
    return json.loads(command(*args, "--json").stdout)


def refusal(*args):
    """The message of a command that must end with status 2."""
    result = command(*args, status=2)
    assert result.stdout == ""
    return result.stderr


def chunks(store, part):
    # Unlike rglob, os.walk doesn't mind a running job deleting folders.
    paths = (Path(folder, name) for folder, _, names in os.walk(store) for name in names)
    return sorted(
        p for p in paths if re.fullmatch(r"c[.\d]+", p.name) and part in str(p.relative_to(store))
    )
