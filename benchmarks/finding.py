"""Finding the item as well as its class, with many labels, few or none.

    python benchmarks/finding.py DATA_FOLDER WORK_FOLDER [PART ...]

It prints the tables of docs/finding.md. Finished extractions and runs in WORK_FOLDER are reused.
The parts are items, typed, unseen, weak, few, none and classes.
"""

import csv
import re
import resource
import sys
import tomllib
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import compress, permutations, product
from multiprocessing import get_context
from pathlib import Path

import machine

# isort: split
import numpy as np
from real_data import datasets

import dxm

BY_PAIR = ["pair_recall@1", "pair_recall@10"]
LABELS_A_CLASS = 3
UNSEEN = 5  # classes
QUERIES = {
    kind: [" ".join(query.split()) for query in listed.split(",")]
    for kind, listed in tomllib.loads(Path(__file__).with_name("queries.toml").read_text())[
        "report"
    ].items()
}
CLASSES = "cat dog cow sheep car motorbike chair bottle tvmonitor pottedplant"  # of those queries
FILLERS = {"a", "at", "in", "on", "the"}
#: Some sentences lack their full stop.
SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[a-z]) (?=(?:A|An|The|Two) [a-z])")


def photographs(source, folder, encoder=None):
    name = f"photographs-{encoder}" if encoder else "photographs"
    return dxm.extract(Path(source, "pascal/pairs.csv"), Path(folder, name), encoder=encoder)


def run_of(source, folder, encoder, method):
    output = Path(folder, f"items-{encoder}-{method}")
    return output, dxm.run(photographs(source, folder, encoder), output, method, metrics=BY_PAIR)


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
        for method in methods:
            _, result = run_of(source, folder, encoder, method)
            scores = result.to_frame().mean()
            rows.append([encoder or "default", f"`{method}`", *cells(scores[["map", *BY_PAIR]])])
    machine.table(["Encoders", "Method", "MAP", "Recall@1", "Recall@10"], rows)


def test_sentences(source):
    """Each test photograph's sentences, in the order of the split."""
    with Path(source, "pascal/pairs.csv").open() as file:
        texts = [row["text"] for row in csv.DictReader(file) if row["split"] == "test"]
    return [[one for one in SENTENCE_END.split(text) if len(one.split()) > 2] for text in texts]


def mentions(queries, sentences):
    """A photograph is relevant if one of its sentences has all of the query's words."""
    words = [[set(re.findall("[a-z]+", one.lower())) for one in own] for own in sentences]
    wanted = [set(query.split()) - FILLERS for query in queries]
    return np.array([[any(asked <= one for one in own) for own in words] for asked in wanted])


def rankings(index, texts, target, count):
    answers = index.search(text=texts, target=target, top=count).results
    return np.array([[hit["row"] for hit in answer["hits"]] for answer in answers])


def mean_average_precision(ranked, relevant):
    found = np.take_along_axis(relevant, ranked, axis=1)[relevant.any(axis=1)]
    precisions = found.cumsum(axis=1) / np.arange(1, found.shape[1] + 1)
    return ((precisions * found).sum(axis=1) / found.sum(axis=1)).mean()


def typed(source, folder):
    """Texts go through an open index, as those of a visitor do."""
    sentences = test_sentences(source)
    labels = np.asarray(photographs(source, folder, "siglip")["test"].labels)
    relevant = {kind: mentions(QUERIES[kind], sentences) for kind in ("words", "phrases")}
    relevant["classes"] = np.array(CLASSES.split())[:, None] == labels
    columns = []
    for method in ("cosine", "ksrsm"):
        output, result = run_of(source, folder, "siglip", method)
        values = {}
        with dxm.open_index(output) as index:
            for target in ("image", "text"):
                for kind, marks in relevant.items():
                    ranked = rankings(index, QUERIES[kind], target, len(labels))
                    name = f"MAP of {marks.any(axis=1).sum()} {kind}, among {target}s"
                    values[name] = mean_average_precision(ranked, marks)
            best = rankings(index, [own[0] for own in sentences], "image", 1)[:, 0]
        values["Recall@1 of one sentence"] = np.mean(best == np.arange(len(best)))
        values["MAP of whole captions"] = result.scores["text->image"]["map"]
        values["Recall@1 of whole captions"] = result.scores["text->image"]["pair_recall@1"]
        columns.append(cells(values.values()))
    machine.table(["Queries", "`cosine`", "`ksrsm`"], list(zip(values, *columns, strict=True)))


def unseen(source, folder):
    """Each class is kept from training in one of the draws. Its test rows rank all test rows."""
    data = photographs(source, folder, "siglip")
    train, test = ({m: x[:] for m, x in data[name].features.items()} for name in ("train", "test"))
    taught, labels = np.asarray(data["train"].labels), np.asarray(data["test"].labels)
    directions = list(product(test, repeat=2))
    rows = []
    for classes in np.random.default_rng(1).permutation(np.unique(taught)).reshape(-1, UNSEEN):
        kept, asking = ~np.isin(taught, classes), np.flatnonzero(np.isin(labels, classes))
        for method, model in {"cosine": dxm.Cosine(), "ksrsm": dxm.KernelSRSM()}.items():
            model.fit({m: x[kept] for m, x in train.items()}, taught[kept])
            maps = []
            for one, other in directions:
                scores = model.similarity(test[one][asking], test[other], one, other)
                relevant = labels[asking, None] == labels
                if one == other:
                    scores[np.arange(len(asking)), asking] = -np.inf
                    relevant[np.arange(len(asking)), asking] = False
                maps.append(mean_average_precision(np.argsort(-scores, axis=1), relevant))
            rows.append([", ".join(sorted(classes)), f"`{method}`", *cells(maps)])
    machine.table(["Unseen classes", "Method", *map(" → ".join, directions)], rows)


def weak(source, folder):
    """How many answers are weak, of queries that should have such answers and of the others."""
    sentences = test_sentences(source)
    present = [*QUERIES["words"], *QUERIES["phrases"]]
    present = [*compress(present, mentions(present, sentences).any(axis=1)), *QUERIES["classes"]]
    searches = {
        "Absent things": {"text": QUERIES["absent"]},
        "Nonsense": {"text": QUERIES["nonsense"]},
        "Classes, among trains": {"text": QUERIES["classes"], "where": "label=train"},
        "Present things": {"text": present},
        "Sentences": {"text": [own[0] for own in sentences]},
    }
    rows = []
    for method in ("cosine", "ksrsm", "cca", "srsm"):
        output, _ = run_of(source, folder, "siglip", method)
        with dxm.open_index(output) as index:
            answers = [index.search(**search).results for search in searches.values()]
        counts = [f"{sum(one['weak'] for one in some)} of {len(some)}" for some in answers]
        rows.append([f"`{method}`", *counts])
    machine.table(["Method", *searches], rows)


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
    for part in (items, typed, unseen, weak, few, none, classes):
        if not parts or part.__name__ in parts:
            part(source, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
