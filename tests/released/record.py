"""Record what a release promises: its interface, and one tiny synthetic store of each kind.

    python tests/released/record.py [--stores]

It adds to interface.txt and never removes a line. With --stores, at a release, it writes stores
for a format version that has none yet. Those of earlier releases stay as they were written.
"""

import inspect
import json
import shutil
import sys
import tempfile
import warnings
from contextlib import chdir
from dataclasses import fields, is_dataclass
from pathlib import Path

import click
import numpy as np
from PIL import Image
from scipy import sparse

import dxm
from dxm._cli.main import cli
from dxm._store.dataset import Split
from dxm._store.documents import FORMAT_VERSION

HERE = Path(__file__).resolve().parent
INTERFACE = HERE / "interface.txt"
SMALL = {"n_atoms": 4, "max_iter": 2, "rank": 8, "n_components": 2}


def parameters(name, function):
    """A positional parameter's place is promised too, and so is a default's existence."""
    own = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, p in enumerate(own):
        position = "" if p.kind is p.KEYWORD_ONLY else f"{place}: "
        yield f"{name}({position}{p.name}{'=' * (p.default is not p.empty)})"


def members(name, cls):
    if is_dataclass(cls):
        yield from (f"{name}.{field.name}" for field in fields(cls) if field.name[0] != "_")
    for key, member in inspect.getmembers(cls):
        owner = next((base for base in cls.__mro__ if key in vars(base)), object)
        is_generated = key.endswith("_request")  # by scikit-learn, for its metadata routing
        if key[0] != "_" and owner.__module__.startswith("dxm.") and not is_generated:
            yield f"{name}.{key}"
            if callable(member):
                yield from parameters(f"{name}.{key}", member)


def interface():
    things = {f"dxm.{name}": getattr(dxm, name) for name in dxm.__all__}
    things |= {f"dxm.metrics.{name}": getattr(dxm.metrics, name) for name in dxm.metrics.__all__}
    things |= {f"dxm.testing.{name}": getattr(dxm.testing, name) for name in dxm.testing.__all__}
    estimators = [getattr(dxm, method["class"]) for method in dxm.methods().values()]
    lines = {*things, *members("split", Split), *(f"--method {name}" for name in dxm.methods())}
    for name, thing in things.items():
        if inspect.isfunction(thing) or thing in (dxm.Cluster, *estimators):
            lines.update(parameters(name, thing))
        if inspect.isclass(thing):
            # What all estimators share is listed once, under SRSM.
            shared = set(members(name, dxm.CCA)) if thing in estimators[1:] else set()
            lines.update(set(members(name, thing)) - shared)
    for name, command in cli.commands.items():
        for place, option in enumerate(command.params):
            is_argument = isinstance(option, click.Argument)
            words = [f"argument {place}"] if is_argument else option.opts + option.secondary_opts
            lines.update(f"dxm {name} {word}" for word in words)
    return lines


def observe():
    """What the stores in the current folder give."""
    test = dxm.open_dataset("dataset")["test"]
    images, texts = test.features["image"], test.features["text"]

    def hits(index, **query):
        [answer] = dxm.search(index, top=3, **query).results
        return {hit["id"]: hit["score"] for hit in answer["hits"]}

    models = {path.name: dxm.load_model(path) for path in sorted(Path("models").iterdir())}
    return {
        "features": {m: np.asarray(rows)[0].tolist() for m, rows in test.features.items()},
        "ids": test.ids.tolist(),
        "labels": test.labels.tolist(),
        "models": {
            name: model.similarity(images[:2], texts[:3], "image", "text").ravel().tolist()
            for name, model in models.items()
        },
        "stored scores": dxm.info("run")["scores"],
        "scores": dxm.evaluate("run").scores,
        "run hits": hits("run", source="text", rows=0),
        "index hits": hits("index", source="image", rows=1),
        "raw hits": hits("raw-index", text="word1 word2"),
        "best": dxm.info("tuning")["best"],
    }


def write_stores(inputs):
    rng, labels = np.random.default_rng(0), np.arange(32) % 2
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
        if name == "cosine":  # it refuses these unequal widths
            continue
        params = {key: value for key, value in SMALL.items() if key in method["params"]}
        dxm.fit("dataset", f"models/{name}", name, params=params)
    dxm.run("dataset", "run", "srsm", params={"pair_weight": 0.5})
    dxm.index("models/slim2", "dataset", "index", split="test")
    dxm.tune("dataset", "tuning", "cca", grid={"ridge": [0.1, 1.0]}, folds=2)
    dxm.compare(["run"], "comparison")
    for store in ("run", "comparison"):  # pages and pictures are large, and nothing reads them
        shutil.rmtree(f"{store}/figures")
        Path(store, "report.html").unlink()

    rows = ["id,image,text,label"]
    for i in range(8):
        blocks = rng.integers(256, size=(6, 6), dtype=np.uint8)
        Image.fromarray(blocks).resize((48, 48), Image.NEAREST).save(inputs / f"{i}.png")
        rows.append(f"pair{i},{i}.png,word{i % 2} word{2 + i % 3},class{i % 2}")
    (inputs / "pairs.csv").write_text("\n".join(rows))
    dxm.extract(inputs / "pairs.csv", "raw-dataset", image_encoder="sift:4", text_encoder="tfidf")
    dxm.fit("raw-dataset", inputs / "model", "cca", params={"n_components": 2})
    dxm.index(inputs / "model", "raw-dataset", "raw-index", split="train")


def main():
    warnings.simplefilter("ignore", dxm.DxmWarning)
    promised = set(INTERFACE.read_text().splitlines()) if INTERFACE.exists() else set()
    INTERFACE.write_text("".join(f"{line}\n" for line in sorted(promised | interface())))
    archive = HERE / f"format-{FORMAT_VERSION}.tar.xz"
    if "--stores" in sys.argv and not archive.exists():
        with tempfile.TemporaryDirectory() as stores, tempfile.TemporaryDirectory() as inputs:
            with chdir(stores):
                write_stores(Path(inputs))
                seen = observe()
            shutil.make_archive(HERE / f"format-{FORMAT_VERSION}", "xztar", stores)
        (HERE / f"format-{FORMAT_VERSION}.json").write_text(json.dumps(seen, indent=1) + "\n")


if __name__ == "__main__":
    main()
