"""A subclass that changes nothing gives its parent's results."""

import numpy as np
import pytest
from helpers import toy

import dxm

FEATURES, LABELS = toy(160, widths=(8, 8))
ROWS = np.arange(160)
QUICK = {"slim2": {"n_atoms": 8, "max_iter": 2}, "scdl": {"n_atoms": 8, "max_iter": 2}}
QUICK |= {name: {"max_iter": 1} for name in ("dscmr", "lscmr", "bilscmr")}
CLASSES = [getattr(dxm, name) for name in dxm.__all__]
BUILT_IN = [c for c in CLASSES if isinstance(c, type) and dxm.Method in c.__mro__[1:]]

pytestmark = pytest.mark.filterwarnings("ignore::dxm.DxmWarning")


class Same(dxm.SRSM):
    pass


class SameCosine(dxm.Cosine):
    pass


def with_gaps():
    """Of the first 120 rows, 50 lack an image."""
    return FEATURES | {"image": np.where((ROWS < 50)[:, None], np.nan, FEATURES["image"])}


@pytest.mark.parametrize("parent", BUILT_IN, ids=lambda cls: cls.__name__.lower())
def test_a_bare_subclass_fits_as_its_parent_does(parent):
    child = type("Child", (parent,), {"__module__": __name__})
    params = QUICK.get(parent.__name__.lower(), {})
    models = [cls(**params).fit(with_gaps(), LABELS) for cls in (parent, child)]
    scores = [one.similarity(*FEATURES.values(), "image", "text") for one in models]
    assert models[1].n_samples_ == models[0].n_samples_
    np.testing.assert_array_equal(*scores)


def test_a_bare_subclass_runs_as_its_parent_does(tmp_path):
    split = np.where(ROWS < 120, "train", "test")
    np.savez(tmp_path / "gaps.npz", y=LABELS, split=split, **with_gaps())
    data = dxm.import_dataset(tmp_path / "gaps.npz", tmp_path / "data")
    parents = dxm.run(data, tmp_path / "parent", "srsm")
    assert dxm.run(data, tmp_path / "child", Same).scores == parents.scores
    assert dxm.info(tmp_path / "child")["training"]["samples"] == 120


def test_a_bare_subclass_of_cosine_needs_no_training_split(tmp_path):
    np.savez(tmp_path / "test.npz", y=LABELS, split=["test"] * 160, **FEATURES)
    data = dxm.import_dataset(tmp_path / "test.npz", tmp_path / "data")
    parents = dxm.run(data, tmp_path / "parent", "cosine")
    assert dxm.run(data, tmp_path / "child", SameCosine).scores == parents.scores
