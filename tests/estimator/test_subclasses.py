"""A subclass inherits its parent's tags and results, and has the same hooks as its parent."""

import numpy as np
import pytest
from dask.base import tokenize
from helpers import toy

import dxm

FEATURES, LABELS = toy(160, widths=(8, 8))
ROWS = np.arange(160)
QUICK = {"slim2": {"n_atoms": 8, "max_iter": 2}, "scdl": {"n_atoms": 8, "max_iter": 2}}
QUICK |= {name: {"max_iter": 1} for name in ("dscmr", "lscmr", "bilscmr")}
CLASSES = [getattr(dxm, name) for name in dxm.__all__]
BUILT_IN = [c for c in CLASSES if isinstance(c, type) and dxm.Method in c.__mro__[1:]]

pytestmark = [pytest.mark.filterwarnings("ignore::dxm.DxmWarning"), pytest.mark.undrawn]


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


def test_a_tag_lapses_with_its_hook_unless_it_is_set_again():
    class OwnFit(dxm.SRSM):
        def fit_blocks(self, data):
            super().fit_blocks(data)

    class Promising(OwnFit):
        takes_incomplete_rows = True

    assert OwnFit().fit(with_gaps(), LABELS).n_samples_ == 110
    assert Promising().fit(with_gaps(), LABELS).n_samples_ == 160
    assert not {"takes_incomplete_rows", "learns_nothing"} & set(vars(OwnFit))


class Doubled(dxm.SRSM):
    def transform_with_flags(self, rows, modality, target=None):
        parents = super().transform_with_flags(rows, modality, target)
        return parents._replace(vectors=2 * parents.vectors, flags=1)


def test_a_subclass_passes_on_flags_and_supports(toy_store, tmp_path):
    hits = []
    for method in (dxm.SRSM, Same, Doubled):
        run = tmp_path / method.__name__
        result = dxm.run(toy_store, run, method)
        [answer] = dxm.search(run, source="image", rows=0, explain=True).results
        hits.append(answer["hits"][0]["explanation"])
    assert hits[0]["training_items"]
    assert hits[0]["training_items"] == hits[1]["training_items"] == hits[2]["training_items"]
    assert result.codes["uncertified"] == 4 * 150  # both modalities, as items and as queries


class Resuming(dxm.Method):
    uses_workspace = True

    def fit_blocks(self, data):
        checkpoint = (data.workspace / "scratch").tree("halfway")
        if not checkpoint.exists():
            checkpoint.save({"value": np.arange(3)})
            raise KeyboardInterrupt
        self.value_ = checkpoint.load()["value"]

    def transform(self, rows, modality, target=None):
        return rows[:, :3] * self.value_


def test_a_method_resumes_from_its_workspace(toy_store, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        dxm.fit(toy_store, tmp_path / "model", Resuming)
    dxm.fit(toy_store, tmp_path / "model", Resuming)
    assert dxm.load_model(tmp_path / "model", Resuming).value_.tolist() == [0, 1, 2]
    assert not list((tmp_path / "model").rglob("scratch"))


class Cubed(dxm.CCA):
    def make_scorer(self, gallery, source, target):
        return lambda queries: (queries @ gallery.T) ** 3

    def score_terms(self, source, target):
        return {"pair": dxm.Term(power=3)}


def test_a_score_with_terms_is_explained_and_checked(toy_store, tmp_path):
    class Wrong(Cubed):
        make_scorer = Cubed.make_scorer

        def score_terms(self, source, target):
            return {"pair": dxm.Term()}

    dxm.testing.check_method(Cubed)
    with pytest.raises(AssertionError, match="don't add up"):
        dxm.testing.check_method(Wrong)
    dxm.run(toy_store, tmp_path / "run", Cubed)
    with pytest.raises(dxm.InputError, match="needs the code"):
        dxm.search(tmp_path / "run", source="image", rows=0)
    found = dxm.search(tmp_path / "run", source="image", rows=0, explain=True, method=Cubed)
    best = found.results[0]["hits"][0]
    assert best["explanation"]["pair"] == pytest.approx(best["score"], abs=1e-6)


def test_a_declared_default_never_stands_in_for_a_parameter_that_was_not_kept():
    class Careless(dxm.SRSM):
        def __init__(self, *, penalty=0.3):
            pass

    with pytest.raises(dxm.InputError, match=r"Add self\.penalty = penalty"):
        Careless().get_params()


def test_dask_tells_apart_two_fits_with_the_same_parameters():
    fits = [dxm.CCA().fit({m: x[:n] for m, x in FEATURES.items()}) for n in (40, 80)]
    assert tokenize(fits[0]) != tokenize(fits[1])
