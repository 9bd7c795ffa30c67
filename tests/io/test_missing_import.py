import numpy as np
import pandas as pd
import pytest
from helpers import command, shared, toy
from scipy import io, sparse

import dxm

FEATURES, LABELS = toy(60)
IMAGE, TEXT = FEATURES.values()
ROWS = np.arange(60)
HAS = np.c_[ROWS % 5 != 0, ROWS % 5 != 1]


def filled(rows, has, value):
    return np.where(has[:, None], rows, value)


def imported(tmp_path, name="data.npz", options=None, **variables):
    if name.endswith(".mat"):
        io.savemat(tmp_path / name, variables)
    else:
        np.savez(tmp_path / name, **variables)
    return dxm.import_dataset(tmp_path / name, tmp_path / "data", **options or {})


def assert_gaps(data, has=HAS):
    assert len(data.modalities) == 2
    assert sum(map(len, data.values())) == has.any(axis=1).sum()
    for split in data.values():
        rows = split.ids.astype(int)
        for name, source, present in zip(
            sorted(data.modalities), (IMAGE, TEXT), has.T, strict=True
        ):
            np.testing.assert_array_equal(split.absent[name], ~present[rows])
            np.testing.assert_allclose(split.features[name], filled(source, present, 0)[rows])


ZEROED = {"image": filled(IMAGE, HAS[:, 0], 0), "text": filled(TEXT, HAS[:, 1], 0)}
SOURCES = {
    "zeros": ZEROED | {"mask": HAS},
    "any name": ZEROED | {"M": HAS},
    "other order": ZEROED | {"mask": HAS[:, ::-1]},
    "marks the missing": ZEROED | {"mask": ~HAS},
    "short": {"X1": IMAGE[HAS[:, 0]], "X2": TEXT[HAS[:, 1]], "ind": HAS},
    "short columns": {"X1": IMAGE[HAS[:, 0]].T, "X2": TEXT[HAS[:, 1]].T, "ind": HAS.T},
    "short sparse": {"X1": sparse.csc_array(IMAGE[HAS[:, 0]]), "X2": TEXT[HAS[:, 1]], "ind": HAS},
}


@pytest.mark.parametrize("variables", SOURCES.values(), ids=SOURCES)
def test_masks(tmp_path, variables):
    data = imported(tmp_path, "data.mat", y=ROWS % 3, **variables)
    assert_gaps(data)
    assert_gaps(data.resplit(0.5, 1))


@pytest.mark.parametrize("mask", [{"view_mask": HAS}, {"missing": ~HAS}])
def test_what_marked_rows_hold_is_ignored(tmp_path, mask):
    image = IMAGE.copy()
    image[0, 1] = np.inf
    with pytest.warns(dxm.DxmWarning, match="columns image, text"):
        assert_gaps(imported(tmp_path, text=TEXT, image=image, y=LABELS, **mask))


def test_a_doubtful_mask_must_be_named(tmp_path):
    variables = {"image": IMAGE, "text": TEXT, "y": LABELS, "missing": HAS}
    with pytest.raises(dxm.InputError, match="--map view-mask="):
        imported(tmp_path, **variables)
    options = {"mapping": {"view-mask": f"{tmp_path}/data.npz:missing"}}
    assert_gaps(imported(tmp_path, options=options, **variables))


def test_nan_rows_and_rows_without_anything(tmp_path):
    has = HAS & (ROWS != 7)[:, None]
    image, text = filled(IMAGE, has[:, 0], np.nan), filled(TEXT, has[:, 1], np.nan)
    with pytest.warns(dxm.DxmWarning, match="13 of 60 rows|1 of the 60 rows lack every"):
        assert_gaps(imported(tmp_path, image=image, text=text, y=LABELS), has)
    facts = dxm.info(tmp_path / "data")
    assert facts["dropped_rows"] == 1
    assert sum(split["absent"]["text"] for split in facts["splits"].values()) == 12
    assert all(split["groups"] == split["samples"] for split in facts["splits"].values())
    assert "without text" in command("info", tmp_path / "data").stdout


def test_a_partly_nan_row_is_refused(tmp_path):
    image = IMAGE.copy()
    image[4, :-1] = np.nan
    with pytest.raises(dxm.InputError, match="NaN at row 4"):
        imported(tmp_path, image=image, text=TEXT)


def test_unmarked_zeros_are_not_missing(tmp_path):
    plain = imported(tmp_path, y=LABELS, **ZEROED)
    assert not plain["train"].absent["image"].any()
    marked = imported(tmp_path, options={"overwrite": True}, y=LABELS, mask=HAS, **ZEROED)
    assert marked._fingerprint != plain._fingerprint


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_null_cells(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("dxm._io.layouts.table_variables.SAMPLE_ROWS", 10)
    has = np.c_[ROWS >= 15, ROWS < 50]
    cells = {
        name: [row.tolist() if present else None for row, present in zip(rows, marks, strict=True)]
        for (name, rows), marks in zip(FEATURES.items(), has.T, strict=True)
    }
    path = tmp_path / f"pairs.{suffix}"
    getattr(pd.DataFrame(cells | {"label": LABELS}), f"to_{suffix}")(path, index=False)
    with pytest.warns(dxm.DxmWarning, match="taken to lack"):
        assert_gaps(dxm.import_dataset(path, tmp_path / "data"), has)


def tables(tmp_path, features, **columns):
    (tmp_path / "in").mkdir()
    for name, rows in features.items():
        frame = pd.DataFrame(rows).add_prefix("f").assign(label=LABELS, **columns)
        frame.to_csv(tmp_path / "in" / f"{name}.csv", index=False)
    return dxm.import_dataset(tmp_path / "in", tmp_path / "data")


def test_table_rows_of_nothing_but_gaps(tmp_path):
    image, text = filled(IMAGE, HAS[:, 0], np.nan), filled(TEXT, HAS[:, 1], np.nan)
    with pytest.warns(dxm.DxmWarning, match="12 of 60 rows"):
        assert_gaps(tables(tmp_path, {"image": image, "text": text}))


@pytest.mark.parametrize("form", ["csv", "csv without header", "csv in shards", "xlsx"])
@pytest.mark.parametrize("has_labels", [False, True])
def test_rows_of_bare_separators_keep_the_others_in_their_pairs(tmp_path, form, has_labels):
    """Both tables have as many, so their lengths would agree without them too."""
    (folder := tmp_path / "in").mkdir()
    for (name, rows), has in zip(FEATURES.items(), HAS.T, strict=True):
        frame = pd.DataFrame(filled(rows, has, np.nan)).add_prefix("f")
        if form == "xlsx":
            frame.to_excel(folder / f"{name}.xlsx", index=False)
        elif "shards" in form:
            frame[:25].to_csv(folder / f"{name}_0.csv", index=False)
            frame[25:].to_csv(folder / f"{name}_1.csv", index=False)
        else:
            frame.to_csv(folder / f"{name}.csv", index=False, header=form == "csv")
    if has_labels:
        np.save(folder / "labels.npy", LABELS)
    with pytest.warns(dxm.DxmWarning, match="12 of 60 rows"):
        assert_gaps(dxm.import_dataset(folder, tmp_path / "data"))


@pytest.mark.parametrize("column", [{"is_train": 1 * (ROWS < 39)}, {"is_test": 1.0 * (ROWS >= 39)}])
def test_a_column_of_marks_is_the_split(tmp_path, column):
    data = tables(tmp_path, FEATURES, **column)
    assert data["train"].features["image"].shape == (39, 12)
    assert data["test"].ids.astype(int).tolist() == ROWS[39:].tolist()


@pytest.mark.parametrize("column", [{"fold": ROWS % 4}, {"img_idx": ROWS}])
def test_a_column_that_places_rows_is_no_feature(tmp_path, column):
    with pytest.warns(dxm.DxmWarning, match="not taken as a feature"):
        data = tables(tmp_path, FEATURES, **column)
    assert data["train"].features["image"].shape[1] == 12
    assert list(data["train"].metadata) == list(column)


@pytest.mark.parametrize(
    "variables",
    [
        {"text": TEXT, "train_idx": ROWS[:30], "test_idx": ROWS[37:]},
        {"text": np.repeat(TEXT[:53], 2, axis=0), "img_idx": np.repeat(ROWS[:53], 2)},
    ],
)
def test_rows_that_nothing_names_are_counted(tmp_path, variables):
    with pytest.warns(dxm.DxmWarning, match="left out"):
        imported(tmp_path, image=IMAGE, **variables)
    assert dxm.info(tmp_path / "data")["dropped_rows"] == 7


def test_three_sources(tmp_path):
    source = shared("formats") / "Data_3Sources_missing_views.mat"
    data = dxm.import_dataset(source, tmp_path / "data")
    present = [sum((~split.absent[m]).sum() for split in data.values()) for m in data.modalities]
    assert present == [352, 302, 294]
