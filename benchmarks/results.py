"""Rebuild docs/results.md: every method, with its defaults, beside the published figures.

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
from real_data import datasets
from tabulate import tabulate

import dxm

HERE = Path(__file__).parent
OURS = ("ksrsm", "srsm", "slim2")
OTHERS = ("digits", "BBCSport", "emotions", "Handwritten")
ON_PHOTOGRAPHS = ("ksrsm", "srsm", "sm", "cca", "dscmr")
TITLES = {"map": "MAP", "pair_recall@10": "Paired recall@10"}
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


def markdown(header, rows):
    return tabulate(rows, header, "github", disable_numparse=True)


def both(study, name, metric):
    figures = [scores[metric] for scores in study.methods[name].values()]
    if study.repeats == 1:
        return " / ".join(f"{figure['mean']:.4f}" for figure in figures)
    return " / ".join("{mean:.3f} ± {std:.3f}".format(**figure) for figure in figures)


def average(study, name):
    return study.averages[name]["map"]["mean"]


def average_with_spread(study, name):
    for one in study.intervals:
        if (one["method"], one["direction"]) == (name, "average"):
            return "{value:.3f} [{low:.3f}, {high:.3f}]".format(**one)
    return "{mean:.3f} ± {std:.3f}".format(**study.averages[name]["map"])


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


def rivals_in(names):
    return [name for name in names if name.split()[0] not in OURS]


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def bullets(sentences):
    return "\n".join(textwrap.fill(f"- {one}", 105, subsequent_indent="  ") for one in sentences)


def standing(study):
    """For each of dxm's own methods, the rivals whose average MAP is higher."""
    rivals = rivals_in(best_first(study))
    for name in [name for name in best_first(study) if name not in rivals]:
        ahead = [rival for rival in rivals if average(study, rival) > average(study, name)]
        if not ahead:
            yield f"No rival has a higher average MAP than `{name}`."
            continue
        winners = better_than(study, name)
        sentence = f"**`{name}` trails {len(ahead)} of the {len(rivals)} rivals** on average."
        if surely := [rival for rival in ahead if rival in winners]:
            sentence += f" Significantly: {listed(surely)}."
        if maybe := [rival for rival in ahead if rival not in winners]:
            sentence += f" Not significantly: {listed(maybe)}."
        yield sentence


def losses(study, name, metrics):
    """Each metric and direction in which a rival has a higher figure than this method."""
    for metric in metrics:
        for direction in study.methods[name]:
            means = {m: scores[direction][metric]["mean"] for m, scores in study.methods.items()}
            ahead = [m for m in rivals_in(study.methods) if means[m] > means[name]]
            if ahead:
                where = f"{TITLES[metric]}, {direction.replace('->', ' → ')}"
                yield f"**`{name}` trails {listed(ahead)}** in {where}."


def ranking(study):
    """Best first, each with the number of methods that beat it."""
    rows = [
        [
            f"`{name}`",
            both(study, name, "map"),
            average_with_spread(study, name),
            str(len(better_than(study, name))),
        ]
        for name in best_first(study)
    ]
    table = markdown(["Method", "MAP", "Average", "Beaten by"], rows)
    return f"{table}\n\n{bullets([*standing(study), *losses(study, 'ksrsm', ['map'])])}"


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
    metrics = ["map", "pair_recall@10"]
    rows = [[f"`{name}`", *(both(study, name, m) for m in metrics)] for name in best_first(study)]
    table = markdown(["Method", *(TITLES[metric] for metric in metrics)], rows)
    return f"{table}\n\n{bullets([*standing(study), *losses(study, 'ksrsm', metrics)])}"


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

    tables = {
        "wikipedia": ranking(studies["Wikipedia"]),
        "repeated": ranking(studies["Wikipedia-130"]),
        "pascal": ranking(studies["Pascal"]),
        "photographs": by_class_and_pair(studies["photographs"]),
        "siglip": by_class_and_pair(studies["SigLIP"]),
        "corel": ranking(studies["Corel5k"]),
        "others": averages(studies),
    }
    page = jinja2.Template((HERE / "results.md.jinja").read_text(), keep_trailing_newline=True)
    (HERE.parent / "docs" / "results.md").write_text(page.render(**tables, **papers))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("folder", type=Path, metavar="WORK_FOLDER")
    parser.add_argument("--workers", type=int)
    main(**vars(parser.parse_args()))
