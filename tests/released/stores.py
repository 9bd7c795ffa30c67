"""One tiny synthetic store of each kind, and what is observed of them.

What is observed of a released format never changes. A later format adds functions of its own.
"""

import shutil
import warnings
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from scipy import sparse

import dxm

SMALL = {"n_atoms": 4, "max_iter": 2, "rank": 8, "n_components": 2, "hidden": 4}
BENCHMARK = {"methods": ["cca", "cosine"], "repeats": 2}


class Centred(dxm.Method):
    """A method of a user's own."""

    def fit(self, features, labels=None):
        self.means_ = {m: np.asarray(rows).mean(axis=0) for m, rows in features.items()}
        return self

    def transform(self, rows, modality, target=None):
        return rows - self.means_[modality]


def write(inputs):
    """Write the stores into the current folder. What they are made from goes into ``inputs``."""
    rng = np.random.default_rng(0)
    _write_plain(inputs, rng)
    _write_raw(inputs, rng)
    _write_grouped(inputs, rng)
    _write_typed(inputs, rng)
    # Pages and pictures are large, and nothing reads them.
    for page in Path().glob("*/report.html"):
        shutil.rmtree(page.with_name("figures"))
        page.unlink()


def _write_plain(inputs, rng):
    labels = np.arange(32) % 2
    image = np.exp(rng.normal(size=(32, 4)) + np.outer(labels, [1, 0, -1, 0]))
    text = np.zeros((32, 24))
    text[np.arange(32), 6 * labels + rng.integers(6, size=32)] = rng.uniform(1, 2, 32)
    text[np.arange(32), 12 + rng.integers(12, size=32)] = rng.uniform(1, 2, 32)
    np.save(inputs / "image.npy", image)
    np.save(inputs / "labels.npy", np.array(["cat", "dog"])[labels])
    sparse.save_npz(inputs / "text.npz", sparse.csr_array(text))
    with chdir(inputs):
        files = {"image": "image.npy", "text": "text.npz", "labels": "labels.npy"}
        dxm.import_dataset(None, "dataset", mapping=files)
    shutil.move(inputs / "dataset", "dataset")

    for name, method in dxm.methods().items():
        if name != "cosine":  # it refuses these unequal widths
            params = {key: value for key, value in SMALL.items() if key in method["params"]}
            dxm.fit("dataset", f"models/{name}", name, params=params)
    in_one_space = dxm.SliM2(n_atoms=4, max_iter=2, space="image")
    dxm.fit("dataset", "models/slim2-in-one-space", in_one_space)
    dxm.run("dataset", "run", "srsm", params={"pair_weight": 0.5})
    dxm.index("models/slim2", "dataset", "index", split="test")
    dxm.tune("dataset", "tuning", "cca", grid={"ridge": [0.1, 1.0]}, folds=2)
    dxm.compare(["run"], "comparison")
    scores = rng.normal(size=(8, 8))
    dxm.evaluate("dataset", scores=scores, source="image", target="text", output="given-run")


def _write_raw(inputs, rng):
    rows = ["id,image,text,label"]
    for i in range(8):
        blocks = rng.integers(256, size=(6, 6), dtype=np.uint8)
        Image.fromarray(blocks).resize((48, 48), Image.NEAREST).save(inputs / f"{i}.png")
        rows.append(f"pair{i},{i}.png,word{i % 2} word{2 + i % 3},class{i % 2}")
    (inputs / "pairs.csv").write_text("\n".join(rows))
    dxm.extract(inputs / "pairs.csv", "raw-dataset", image_encoder="sift:4", text_encoder="tfidf")
    dxm.fit("raw-dataset", inputs / "model", "cca", params={"n_components": 2})
    dxm.index(inputs / "model", "raw-dataset", "raw-index", split="train")


def _write_grouped(inputs, rng):
    """Images with two captions each, metadata with gaps, and a row that lacks its text."""
    rows = [row for number in range(20) for row in _captioned_image(number, rng)]
    rows[-1]["text"] = None
    pq.write_table(pa.Table.from_pylist(rows), inputs / "grouped.parquet")
    dxm.import_dataset(inputs / "grouped.parquet", "grouped-dataset", validation="keep")
    dxm.run("grouped-dataset", "grouped-run", "cosine", metrics=["mrr", "ndcg@3"])
    dxm.fit("grouped-dataset", "own-model", Centred())
    dxm.benchmark("grouped-dataset", "benchmark", **BENCHMARK)

    edited = [row | {"year": 1900, "split": "test"} for row in _captioned_image(3, rng)]
    pq.write_table(pa.Table.from_pylist(edited), inputs / "edited.parquet")
    dxm.import_dataset(inputs / "edited.parquet", inputs / "edited")
    dxm.index("grouped-run", "grouped-dataset", "kept-index")
    dxm.index("kept-index", inputs / "edited", "kept-index", append=True, replace=True)
    dxm.remove("kept-index", where="year=1995")


def _captioned_image(number, rng):
    image = rng.normal(loc=[2 * (number % 2), 0, 0])
    facts = {
        "group": f"photo{number}",
        "label": ("cat", "dog")[number % 2],
        "split": ("train", "train", "train", "val", "test")[number // 4],
        "year": 1990 + number,
        "place": None if number % 3 else "quay",
    }
    for caption in "ab":
        text = image + 0.5 * rng.normal(size=3)
        yield {"id": f"{number}{caption}", "image": list(image), "text": list(text), **facts}


def _write_typed(inputs, rng):
    """Dates and lists, modalities that share a space, and an index that follows a folder."""
    image = rng.normal(size=(96, 8)) + 2 * (np.arange(96) % 2)[:, None] * np.eye(8)[0]
    table = {
        "image": list(image),
        "text": list(image + 0.1 * rng.normal(size=image.shape)),
        "label": ["cat", "dog"] * 48,
        "taken": [f"{1900 + number}-05-17" for number in range(96)],
        "keywords": [["quay"], ["quay", "Åse"], []] * 32,
    }
    dxm.import_dataset(pa.table(table), "typed-dataset")
    dxm.run("typed-dataset", "typed-run", "ksrsm", params={"rank": 8})

    folder = inputs / "followed"
    folder.mkdir()
    for number in range(4):
        shutil.copy(inputs / f"{number}.png", folder)
        (folder / f"{number}.txt").write_text(f"word{number % 2} name{number}")
    dxm.index(inputs / "model", folder, "followed-index")
    for suffix in ("png", "txt"):
        (folder / f"0.{suffix}").rename(folder / f"moved.{suffix}")
        (folder / f"3.{suffix}").unlink()
    dxm.index(None, folder, "followed-index", sync=True)


def observe(version):
    """What the stores in the current folder give."""
    seen = _observe_version_1()
    if version >= 2:
        seen |= _observe_version_2()
    if version >= 3:
        seen |= _observe_version_3()
    return seen


def _hits(index, **query):
    [answer] = dxm.search(index, top=3, **query).results
    return answer["hits"]


def _scores_of_hits(index, **query):
    return {hit["id"]: hit["score"] for hit in _hits(index, **query)}


def _models():
    return {path.name: dxm.load_model(path) for path in sorted(Path("models").iterdir())}


def _some_scores(model, split):
    images, texts = split.features["image"][:2], split.features["text"][:3]
    return model.similarity(images, texts, "image", "text").ravel().tolist()


def _observe_version_1():
    test = dxm.open_dataset("dataset")["test"]
    return {
        "features": {m: np.asarray(rows)[0].tolist() for m, rows in test.features.items()},
        "ids": test.ids.tolist(),
        "labels": test.labels.tolist(),
        "models": {name: _some_scores(model, test) for name, model in _models().items()},
        "stored scores": dxm.info("run")["scores"],
        "scores": dxm.evaluate("run").scores,
        "run hits": _scores_of_hits("run", source="text", rows=0),
        "index hits": _scores_of_hits("index", source="image", rows=1),
        "raw hits": _scores_of_hits("raw-index", text="word1 word2"),
        "best": dxm.info("tuning")["best"],
    }


def _observe_version_2():
    grouped = dxm.open_dataset("grouped-dataset")
    facts = dxm.info("grouped-dataset")
    image = dxm.open_dataset("dataset")["test"].features["image"][:1]
    models = _models()
    # Its file may be edited.
    with warnings.catch_warnings(action="ignore", category=dxm.DxmWarning):
        own = dxm.load_model("own-model", method=Centred)
    with dxm.open_index("kept-index") as index:
        kept = index.browse("text").items
    filtered = _hits("kept-index", source="image", ids="3a", where=["year>1991", "place=quay"])
    return {
        "sizes": {
            name: [split["samples"], split["groups"]] for name, split in facts["splits"].items()
        },
        "metadata kinds": facts["metadata"],
        "val groups": np.asarray(grouped["val"].groups).tolist(),
        "absent texts": np.flatnonzero(grouped["test"].absent["text"]).tolist(),
        "vectors": {
            name: model.transform(image, "image", "text")[0].tolist()
            for name, model in models.items()
        },
        "probabilities": {
            name: models[name].predict_proba(image, "image").ravel().tolist()
            for name in ("srsm", "ksrsm", "sm")
        },
        "cosine": _some_scores(dxm.load_model("grouped-run"), grouped["val"]),
        "own method": _some_scores(own, grouped["val"]),
        "grouped scores": dxm.evaluate("grouped-run", metrics=["mrr", "ndcg@3"]).scores,
        "given scores": dxm.evaluate("given-run").scores,
        "benchmark": dxm.info("benchmark")["means"],
        "kept years": {item["id"]: item["metadata"]["year"] for item in kept},
        "kept hits": _scores_of_hits("kept-index", source="text", ids="3b"),
        "filtered hits": {hit["id"]: [hit["score"], hit["metadata"]["year"]] for hit in filtered},
    }


def _observe_version_3():
    typed = dxm.open_dataset("typed-dataset")["test"]
    where = ["taken>=1920-06", "keywords~ase"]
    with dxm.open_index("followed-index") as index:
        followed = index.browse("image").items
    return {
        "typed kinds": dxm.info("typed-dataset")["metadata"],
        "shared space": _some_scores(dxm.load_model("typed-run"), typed),
        "typed hits": _scores_of_hits("typed-run", source="text", rows=0, where=where),
        "typed scores": dxm.evaluate("typed-run").scores,
        "followed ids": [item["id"] for item in followed],
        "literal hits": _scores_of_hits("followed-index", text="word1", where="text~name2"),
    }
