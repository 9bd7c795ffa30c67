import shutil

import numpy as np
import pytest
from helpers import command, refusal, shared, unit

import dxm
from dxm._data.splitting import subset
from dxm._io.layouts.releases import finder, read_labels_only
from dxm._io.variable import ReadOptions

pytestmark = pytest.mark.filterwarnings("ignore:.*has no sample of")


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    return dxm.synth(tmp_path_factory.mktemp("twin") / "twin.zarr", scale=0.012)


def words_of(counts):
    return np.array([str(count) for count in range(counts.max() + 1)], object)[counts]


@pytest.fixture(scope="module")
def release(twin, tmp_path_factory):
    """The twin in the release's layout, with its quirks."""
    concepts = ["lake", *twin.classes[1:]]
    folder = tmp_path_factory.mktemp("release")

    def write(name, lines):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{line}\n" for line in lines), newline="\r\n")

    write("ConceptsList/Concepts81.txt", concepts)
    for name in ("Train", "Test"):
        split = twin[name.lower()]
        image, tags = (words_of(np.asarray(rows).astype(int)) for rows in split.features.values())
        write(f"Low_Level_Features/BoW_{name}_int.dat", (" ".join(row) + " " for row in image))
        write(f"NUS_WID_Tags/{name}_Tags1k.dat", ("\t".join(row) + "\t" for row in tags))
        write(f"ImageList/{name}Imagelist.txt", (f"actor\\{i}.jpg" for i in split.ids))
        labels = np.array(split.labels, int)
        if name == "Train":
            labels[np.flatnonzero(labels[:, 0] == 0)[0], 0] = -1130179
        for concept, column in zip(concepts, labels.T, strict=True):
            write(f"Groundtruth/TrainTestLabels/Labels_{concept}_{name}.txt", column)
    return folder


def test_the_twin_has_the_releases_statistics(twin):
    image, tags = (np.asarray(rows) for rows in twin["train"].features.values())
    assert (image.shape, tags.shape, len(twin["test"])) == ((1941, 500), (1941, 1000), 1294)
    assert np.median(image.var(axis=0) / image.mean(axis=0)) > 1.5
    assert np.mean(np.corrcoef(image.T) > 0) > 0.8
    assert tags.sum(axis=1).mean() == pytest.approx(5.78, abs=0.3)
    assert (tags.sum(axis=1) == 0).mean() == pytest.approx(0.03, abs=0.015)
    assert len(np.unique(tags, axis=0)) < 0.95 * len(tags)
    assert tags.sum(axis=0).max() > 10 * np.median(tags.sum(axis=0))
    assert dxm.sparse_code(unit(image[:20]), unit(image[20:]), penalty=0.1).nnz > 20 * 25


def test_the_twin_is_seeded_and_called_synthetic(tmp_path):
    twin = dxm.synth(tmp_path / "twin", scale=0.001)
    printed = command("synth", "-o", tmp_path / "again", "--like", "nuswide", "--scale", 0.001)
    assert "synthetic" in printed.stdout
    assert dxm.info(tmp_path / "again")["fingerprint"] == twin._store.manifest.fingerprint
    result = dxm.run(twin, tmp_path / "run", "cca")
    assert "synthetic" in str(result)
    assert "synthetic" in (tmp_path / "run" / "report.html").read_text()
    assert "Synthetic" in str(dxm.search(tmp_path / "run", source="text", rows=0))


def test_the_release_imports_with_its_corrupt_label(twin, release, tmp_path):
    line = np.flatnonzero(twin["train"].labels[:, 0] == 0)[0] + 1
    warning = command("import", release, "-o", tmp_path / "data").stderr
    assert f"Labels_lake_Train.txt, line {line}, holds -1130179" in warning
    data = dxm.open_dataset(tmp_path / "data")
    for name, split in twin.items():
        np.testing.assert_array_equal(data[name].labels, split.labels)
        for modality, rows in split.features.items():
            np.testing.assert_array_equal(
                np.asarray(data[name].features[modality]), np.asarray(rows)
            )
    assert dxm.info(tmp_path / "data")["modalities"]["text"]["sparse"]

    command("import", release, "-o", tmp_path / "ten", "--top-classes", 10, "--single-label")
    largest = np.argsort(-sum(split.labels.sum(axis=0) for split in twin.values()).astype(int))[:10]
    kept = twin["test"].labels[:, largest].sum(axis=1) == 1
    found = np.asarray(dxm.open_dataset(tmp_path / "ten")["test"].features["image"])
    np.testing.assert_array_equal(found, twin["test"].features["image"][kept])


def test_a_release_that_was_cut_short_is_named(release, tmp_path):
    release = shutil.copytree(release, tmp_path / "release")
    counts = release / "Low_Level_Features" / "BoW_Test_int.dat"
    counts.write_bytes(counts.read_bytes()[:-100])
    assert "BoW_Test_int.dat, line 1294, is not 500" in refusal(
        "import", release, "-o", tmp_path / "data"
    )
    assert not (tmp_path / "data").exists()


def test_the_real_labels_give_the_papers_subset():
    folder = shared("nuswide")
    with pytest.warns(dxm.DxmWarning, match="line 78374, lake, holds -1130179"):
        labels = read_labels_only(finder(folder, folder), ReadOptions())
    (train, kept), (test, _) = subset(list(labels.values()), 10, single_label=True)
    assert (len(train), len(test), kept.sizes.max(), kept.sizes.min()) == (
        58_620,
        38_955,
        23_225,
        159,
    )
    assert "water" in kept.classes
