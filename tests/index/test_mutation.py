"""Appending, replacing and removing rows of data sets."""

import shutil

import numpy as np
import pytest
from archives import WIDTH, everything_in, feature_table, hits, ids_in, random_rows
from helpers import ROOT, command_json, refusal, unit

import dxm
from dxm._index.mutation import committing
from dxm._store import segments as stored_segments
from dxm._store.store import open_store

pytestmark = pytest.mark.filterwarnings("ignore:.*(no test split|no sample of)")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upkeep")
    dxm.fit(feature_table(folder / "data", random_rows("xyz")), folder / "model", "cosine")
    return folder / "model"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def segments():
    return open_store("index").manifest.segments


def drawn_row(rng, name):
    """Vectors come from a handful, so that rows repeat and scores tie."""
    vectors = [[1.0, 0, 0], [0, 2.0, 0], [3.0, 4, 0], [4.0, 3, 0], [0, 0, -1.0]]
    row = {"id": name, "image": vectors[rng.integers(5)], "text": vectors[rng.integers(5)]}
    return row | {"label": str(rng.choice(["a", "b"])), "year": int(rng.integers(1990, 1994))}


def step_at_random(rng, model, step, rows):
    """Change the index and ``rows`` alike."""
    action = rng.choice(["append", "append", "replace", "replace", "ids", "where"]) if rows else ""
    if action in ("ids", "where"):
        year = int(rng.integers(1990, 1994))
        gone = [name for name, row in rows.items() if (row["year"], row["label"]) == (year, "a")]
        how = {"where": [f"year={year}", "label=a"]}
        if action == "ids" or not gone:
            gone = list(rng.permutation(list(rows))[: rng.integers(1, 5)])
            how = {"ids": gone}
        assert dxm.remove("index", **how)["removed"] == len(gone)
        for name in gone:
            del rows[name]
        return
    names = [f"r{step}-{number}" for number in range(rng.integers(1, 5))]
    if action == "replace":
        names = list(rng.permutation([*names[1:], *rng.permutation(list(rows))[:3]]))
    new = [drawn_row(rng, str(name)) for name in names]
    if rng.random() < 0.25:
        new = [{key: row[key] for key in row if key != "text"} for row in new]
    # The table names each row's group, or equal images would be taken for one item.
    data = feature_table(f"data-{step}", [row | {"group": row["id"]} for row in new])
    replace = action == "replace"
    facts = dxm.index(model, data, "index", append=True, replace=replace, by_id=replace)
    changed = [
        row for row in new if row["id"] in rows and not row.items() <= rows[row["id"]].items()
    ]
    assert facts["replaced"] == len(changed)
    rows |= {row["id"]: rows.get(row["id"], {}) | row for row in new}


@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_of_changes_equals_a_list_that_is_changed_alike(model, monkeypatch, seed):
    monkeypatch.setattr(stored_segments, "MOST_ROWS", [3, 8, 99][seed])
    monkeypatch.setattr(stored_segments, "FEWEST_MERGED_IF_UNLIKE", 3)
    rng = np.random.default_rng(seed)
    rows = {}
    for step in range(12):
        step_at_random(rng, model, step, rows)
        query = rng.integers(1, 3, (1, WIDTH)).astype(float)
        target = ("image", "text")[step % 2]
        held = [row for row in rows.values() if target in row]
        if not held:
            continue
        scores = (unit(np.array([row[target] for row in held])) @ unit(query)[0]).round(9)
        order = np.argsort(-scores, kind="stable")
        found = hits("index", target, queries=query)
        assert [(hit["id"], hit["labels"], hit["metadata"]) for hit in found] == [
            (held[at]["id"], [held[at]["label"]], {"year": held[at]["year"]}) for at in order
        ]
        assert [hit["score"] for hit in found] == pytest.approx(scores[order], abs=1e-6)
    assert dxm.info("index", verify=True)["samples"] == len(rows)


@pytest.mark.parametrize("how", ["id", "where", "replace"])
def test_nothing_of_a_row_stays_behind(model, how):
    [secret] = random_rows(["secret-id"], 1, label="secret-label", owner="secret-name", fee=7.125)
    dxm.index(model, feature_table("data", [*random_rows("ab", label="x"), secret]), "index")
    traces = [*unit(np.array([secret["image"], secret["text"]])).ravel(), 7.125]

    def found():
        texts, numbers = everything_in("index")
        words = [word for word in ("id", "label", "name") if f"secret-{word}" in texts]
        return words, sum(np.isclose(numbers, trace, rtol=1e-6).any() for trace in traces)

    assert found() == (["id", "label", "name"], 7)
    if how == "replace":
        new = feature_table("new", random_rows(["secret-id"], 2, label="x", owner="o", fee=1.5))
        dxm.index("index", new, "index", append=True, replace=True)
    else:
        option = "secret-id" if how == "id" else "fee>7"
        assert command_json("remove", "index", f"--{how}", option)["removed"] == 1
    assert found() == (["id"] if how == "replace" else [], 0)


def test_appends_are_merged_and_each_is_still_known(model):
    parts = [feature_table(f"part-{n}", random_rows([f"{n}a", f"{n}b"], n)) for n in range(5)]
    for part in parts:
        dxm.index(model, part, "index", append=True)
        assert len(segments()) <= 2
    again = dxm.index(model, parts[0], "index", append=True)
    assert (again["samples"], again["blocks"]["computed"]) == (10, 0)
    assert {split for segment in segments() for split in segment.splits_or_own().read()} == {
        "train"
    }

    dxm.remove("index", ids="0a")
    assert "--append" in refusal("index", model, "part-0", "-o", "index", "--workers", 0)
    assert dxm.index(model, parts[0], "index", append=True)["added"] == 1
    assert ids_in("index")[0::9] == ["0b", "0a"]


def test_merging_keeps_segments_few_and_copies_a_row_seldom(model):
    dxm.index(model, feature_table("data", random_rows("a")), "index")
    [example] = segments()
    sizes, copied = [], 0
    for _ in range(400):
        selections = [
            stored_segments.RowSelection([example], np.zeros(size, int)) for size in [*sizes, 500]
        ]
        merged = stored_segments.with_merged_tail(selections)
        copied += len(merged[-1]) if len(merged) < len(selections) else 0
        sizes = [len(selection) for selection in merged]
        assert max(sizes) <= stored_segments.MOST_ROWS
        assert len(sizes) <= 14
    assert copied < 6 * sum(sizes)


def test_a_large_collection_is_shared_evenly_among_segments(model, monkeypatch):
    monkeypatch.setattr(stored_segments, "MOST_ROWS", 6)
    dxm.index(model, feature_table("data", random_rows("abcdefg")), "index")
    assert [len(segment.ids) for segment in segments()] == [4, 3]
    assert ids_in("index") == list("abcdefg")


def test_a_removal_rewrites_only_the_segment_that_has_the_row(model, monkeypatch):
    monkeypatch.setattr(stored_segments, "MOST_ROWS", 2)
    data = feature_table("data", random_rows("abcde"))
    dxm.index(model, data, "index")
    assert dxm.index(model, data, "index")["blocks"] == {"computed": 0, "reused": 6}
    dxm.remove("index", ids="c")
    assert [segment.name.isdigit() for segment in segments()] == [True, False, True]
    assert ids_in("index") == list("abde")


def test_an_emptied_index_can_be_filled_again(model):
    data = feature_table("data", random_rows("ab"))
    dxm.index(model, data, "index")
    assert "no item with the id 'c'" in refusal("remove", "index", "--id", "a", "--id", "c")
    assert "--id or with --where" in refusal("remove", "index")
    assert "no key 'yaer'" in refusal("remove", "index", "--where", "yaer=1")
    assert "an index or a run is needed. `dxm index` makes" in refusal("remove", model, "--id", "a")
    assert "needs --append" in refusal("index", model, "data", "-o", "index", "--replace")
    with pytest.warns(dxm.DxmWarning, match="No row meets"):
        assert dxm.remove("index", where="id=c")["samples"] == 2
    assert dxm.remove("index", ids=["a", "b", "a"])["samples"] == 0
    assert "no item" in refusal("remove", "index", "--id", "a")
    assert dxm.export("index", "empty.parquet")["samples"] == 0
    with pytest.raises(dxm.InputError, match="holds no text"):
        hits("index")
    assert dxm.index("index", data, "index", append=True)["samples"] == 2


@pytest.mark.parametrize("how", [{"ids": "secret"}, {"where": "label=secret"}])
def test_a_removal_that_was_cut_short_after_its_switch_is_finished(model, monkeypatch, how):
    rows = random_rows("a", label="x") + random_rows(["secret"], 1, label="secret")
    dxm.index(model, feature_table("data", rows), "index")

    def interrupt(store):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(committing, "delete_unlisted", interrupt)
        with pytest.raises(KeyboardInterrupt):
            dxm.remove("index", **how)
    assert ids_in("index") == ["a"]
    assert "secret" in everything_in("index")[0]
    dxm.remove("index", **how)
    assert "secret" not in everything_in("index")[0]


def test_splits_that_share_ids_replace_their_own_rows(model):
    def splits(name, seed):
        rng = np.random.default_rng(seed)
        arrays = {}
        for split in ("train", "test"):
            arrays |= {f"{m}_{split}": rng.normal(size=(2, WIDTH)) for m in ("image", "text")}
            arrays |= {f"ids_{split}": ["a", "b"], f"labels_{split}": [f"{name} {split}"] * 2}
        np.savez(name, **arrays)
        return dxm.import_dataset(f"{name}.npz", name)

    with pytest.warns(dxm.DxmWarning, match="2 ids"):
        dxm.index(model, splits("old", 1), "index")
    dxm.index(model, splits("new", 2), "index", split="test", append=True, replace=True)
    labels = {hit["id"]: hit["labels"] for hit in hits("index")}
    assert (len(labels), labels["a"], labels["test2/a"]) == (4, ["old train"], ["new test"])


def captioned(ids, seed, **columns):
    rows = random_rows(ids, seed, **columns)
    return [row | {"image": rows[0]["image"]} for row in rows]


def test_a_group_stays_one_image_and_leaves_as_one(model):
    rows = captioned(["first", "b", "c"], 1, group="first") + captioned("de", 2, group="d")
    dxm.index(model, feature_table("data", rows), "index")
    correction = {"id": "b", "image": rows[1]["image"], "text": [1.0, 2, 3]}
    dxm.index(model, feature_table("new", [correction]), "index", append=True, replace=True)
    assert ids_in("index", "image") == ["first", "d"]

    with pytest.warns(dxm.DxmWarning, match="image of a removed row is still in the index, in 2"):
        dxm.remove("index", ids="first")
    assert ids_in("index", "image") == ["b", "d"]
    assert "first" not in everything_in("index")[0]

    dxm.index(model, feature_table("other", captioned("fg", 3, group="d")), "index", append=True)
    assert dxm.remove("index", ids="e", whole_groups=True)["removed"] == 2
    assert ids_in("index") == list("bcfg")


def test_a_run_keeps_the_rows_that_it_was_scored_on(toy_store, toy_run):
    shutil.copytree(toy_run, "run")
    dxm.index("run", toy_store, "run", append=True, replace=True)
    assert "its figures" in refusal("remove", "run", "--id", "train-0", "--id", "test-0")
    test = dxm.open_dataset(toy_store)["test"]
    row = {"id": "test-1"} | {modality: list(rows[0]) for modality, rows in test.features.items()}
    with pytest.raises(dxm.InputError, match="its figures"):
        dxm.index("run", feature_table("new", [row]), "run", append=True, replace=True)
    assert dxm.remove("run", ids="train-0")["removed"] == 1
    assert len(hits("run")) == 269
    assert dxm.evaluate("run").scores == dxm.info(toy_run)["scores"]


def test_a_version_1_index_loses_a_row_and_takes_it_back():
    shutil.unpack_archive(ROOT / "tests" / "released" / "format-1.tar.xz")

    def scores():
        [answer] = dxm.search("index", source="image", ids=kept, top=99).results
        return {hit["id"]: hit["score"] for hit in answer["hits"]}

    gone, kept, *_ = ids_in("index")
    before = scores()
    assert list(segments()[0].splits_or_own().read()) == ["test"] * 8
    dxm.remove("index", ids=gone)
    assert scores() == {name: score for name, score in before.items() if name != gone}
    assert dxm.index("index", "dataset", "index", split="test", append=True)["added"] == 1
    assert scores() == pytest.approx(before, abs=1e-6)
