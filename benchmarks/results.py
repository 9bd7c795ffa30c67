"""Rebuild docs/results.md and its plot: every method, beside the published figures.

    python benchmarks/results.py DATA_FOLDER WORK_FOLDER [--workers N]

Each table is one `dxm reproduce` or `dxm benchmark` in WORK_FOLDER, so a second run goes on where
the first stopped.
After changing a built-in method, delete the folders *-study there: cells are kept by dxm's version.
"""

import argparse
import sys
import textwrap
import warnings
from pathlib import Path

import jinja2
from matplotlib.figure import Figure
from real_data import datasets
from tabulate import tabulate

import dxm

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
COLOURS = {"ksrsm": "#d95f02", "srsm": "#1f4e8c", "slim2": "#1b7f5c"}
RIVAL = "#777777"
OTHERS = ("digits", "BBCSport", "emotions", "Handwritten")
ON_PHOTOGRAPHS = ("ksrsm", "srsm", "sm", "cca", "dscmr")
TITLES = {"map": "MAP", "pair_recall@1": "Paired recall@1", "pair_recall@10": "Paired recall@10"}
#: The paper and the data set of each `dxm reproduce`.
REPRODUCED = [("srsm", "Wikipedia"), ("srsm", "Pascal"), ("slim2", "Wikipedia"), ("slim2", "words")]
# The data set, the methods and the options of each benchmark.
STUDIES = {
    "Wikipedia": ("Wikipedia", ["all", "slim2 space=auto"], {}),
    "Wikipedia-130": ("Wikipedia", ["all"], {"repeats": 5, "train_per_class": 130}),
    "Pascal": ("Pascal", ["all"], {}),
    "photographs": ("photographs", ON_PHOTOGRAPHS, {}),
    "SigLIP": ("SigLIP", [*ON_PHOTOGRAPHS, "cosine"], {}),
    "Corel5k": ("Corel5k", ["all"], {}),
    **{name: (name, ["ksrsm", "sm"], {}) for name in OTHERS},
}
#: The studies of all methods, each with the title of its panel.
PLOTTED = {
    "Wikipedia": "Wikipedia",
    "Wikipedia-130": "Wikipedia, 130 pairs a class",
    "Pascal": "Pascal Sentences",
    "Corel5k": "Corel5k",
}


def markdown(header, rows):
    return tabulate(rows, header, "github", disable_numparse=True)


def both(study, name, metric):
    figures = [scores[metric]["mean"] for scores in study.methods[name].values()]
    return " / ".join(f"{figure:.3f}" for figure in figures)


def average(study, name):
    return study.averages[name]["map"]["mean"]


def bounds(study, name):
    """Of the average MAP: the 95% interval on one split, or a standard deviation either way."""
    for one in study.intervals:
        if (one["method"], one["direction"]) == (name, "average"):
            return one["low"], one["high"]
    spread = study.averages[name]["map"]["std"]
    return average(study, name) - spread, average(study, name) + spread


def best_first(study):
    return sorted(study.methods, key=lambda name: -average(study, name))


def better_than(study, name):
    """The methods whose average MAP is significantly above this one's."""
    winners = set()
    for test in study.tests:
        pair = [test["first"], test["second"]]
        winner, loser = pair if test["difference"] > 0 else reversed(pair)
        if test["direction"] == "average" and test["p_corrected"] < 0.05 and loser == name:
            winners.add(winner)
    return winners


def plot(studies):
    figure = Figure(figsize=(11, 8.4), layout="constrained")
    for panel, (key, title) in zip(figure.subplots(2, 2).flat, PLOTTED.items(), strict=True):
        study = studies[key]
        names = best_first(study)
        for place, name in enumerate(names):
            colour = COLOURS.get(name.split()[0], RIVAL)
            panel.plot(bounds(study, name), [place, place], color=colour)
            panel.plot(average(study, name), place, "o", color=colour)
        labels = [f"{name} ({len(better_than(study, name))})" for name in names]
        panel.set_yticks(range(len(names)), labels)
        panel.invert_yaxis()
        panel.grid(alpha=0.3)
        panel.set(title=title, xlabel="MAP, averaged over both directions")
    figure.savefig(DOCS / "results.png", dpi=90, metadata={"Software": None})


def places(studies, name):
    """The method's best and worst place in the plotted studies, among those with their defaults."""
    orders = [[one for one in best_first(studies[key]) if " " not in one] for key in PLOTTED]
    found = [order.index(name) + 1 for order in orders]
    return f"place {min(found)}" if len(set(found)) == 1 else f"places {min(found)} to {max(found)}"


def all_methods(studies):
    rows = []
    for name in best_first(studies["Wikipedia"]):
        each = [studies[key] for key in PLOTTED]
        figures = [both(study, name, "map") if name in study.methods else "" for study in each]
        rows.append([f"`{name}`", *figures])
    return markdown(["Method", *PLOTTED.values()], rows)


def reproduced(paper, data, folder):
    """By name, the tables as `dxm reproduce` writes them."""
    result = dxm.reproduce(paper, data, folder)
    if result.failures:
        sys.exit(f"{folder}: {result.failures[0]}")
    tables = {}
    for name in result.tables:
        table, caption = (folder / "tables" / f"{name}.md").read_text().split("\n\n")
        tables[name] = f"{table}\n\n{textwrap.fill(caption, 115)}"
    return tables


def of_the_papers(data, folder):
    return {
        f"{paper}_{name.lower()}": reproduced(paper, data[name], folder / f"{name}-{paper}-study")
        for paper, name in REPRODUCED
    }


def by_class_and_pair(study):
    rows = [[f"`{name}`", *(both(study, name, m) for m in TITLES)] for name in best_first(study)]
    return markdown(["Method", *TITLES.values()], rows)


def averages(studies):
    methods = ["ksrsm", "sm"]
    rows = [[name, *(f"{average(studies[name], m):.3f}" for m in methods)] for name in OTHERS]
    return markdown(["Data", *(f"`{method}`" for method in methods)], rows)


def all_datasets(source, folder):
    data = datasets(source, folder)
    data["Handwritten"] = dxm.import_dataset(
        source / "formats/Handwritten_fea_v73.mat", folder / "Handwritten"
    )
    corel = source / "corel5k"
    keywords = {"text": corel / "Corel5k.xml"}
    data["Corel5k"] = dxm.import_dataset(corel, folder / "Corel5k", mapping=keywords)
    photographs = source / "pascal/pairs.csv"
    data["photographs"] = dxm.extract(photographs, folder / "photographs")
    data["SigLIP"] = dxm.extract(photographs, folder / "SigLIP", encoder="siglip")
    words = {"image_encoder": "sift:500", "text_encoder": "bow:1000"}
    data["words"] = dxm.extract(photographs, folder / "words", **words)
    return data


def main(source, folder, workers):
    warnings.simplefilter("ignore", dxm.DxmWarning)
    studies = {}
    with dxm.Cluster(workers=workers, progress=True):
        data = all_datasets(source, folder)
        papers = of_the_papers(data, folder)
        for name, (dataset, methods, options) in STUDIES.items():
            output = folder / f"{name}-study"
            studies[name] = dxm.benchmark(data[dataset], output, methods, **options)
            if studies[name].failures:
                sys.exit(f"{name}: {studies[name].failures[0]}")

    plot(studies)
    tables = {
        "places": {name: places(studies, name) for name in COLOURS},
        "n_methods": len(studies["Pascal"].methods),
        "all_methods": all_methods(studies),
        "photographs": by_class_and_pair(studies["photographs"]),
        "siglip": by_class_and_pair(studies["SigLIP"]),
        "others": averages(studies),
    }
    page = jinja2.Template((HERE / "results.md.jinja").read_text(), keep_trailing_newline=True)
    (DOCS / "results.md").write_text(page.render(**tables, **papers))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("folder", type=Path, metavar="WORK_FOLDER")
    parser.add_argument("--workers", type=int)
    main(**vars(parser.parse_args()))
