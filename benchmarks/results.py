"""Rebuild docs/results.md: every method, with its defaults, beside the published figures.

    python benchmarks/results.py DATA_FOLDER WORK_FOLDER [--workers N]

Each table is one `dxm benchmark` in WORK_FOLDER, so a second run goes on where the first stopped.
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
# MAP, image to text and text to image, from Tables 2 and 3 of the SRSM paper.
WIKIPEDIA = {
    "srsm": (0.3374, 0.2409),
    "cca": (0.2409, 0.1906),
    "pls": (0.2402, 0.1633),
    "blm": (0.2562, 0.2023),
    "gmlda": (0.2751, 0.2098),
    "gmmfa": (0.2750, 0.2139),
    "cca3v": (0.2752, 0.2242),
    "lcfs": (0.2798, 0.2141),
    "jfssl": (0.3036, 0.2275),
    "cdfe": (0.2655, 0.2059),
    "lscmr": (0.2021, 0.2229),
    "bilscmr": (0.2123, 0.2528),
    "M3R": (0.2298, 0.2677),
    # From the GMA paper, which quotes Rasiwasia et al.
    "sm": (0.225, 0.223),
    "scm": (0.277, 0.226),
}
PASCAL = {
    "srsm": (0.478, 0.455),
    "cca": (0.261, 0.356),
    "scm": (0.369, 0.375),
    "cca3v": (0.337, 0.439),
    "gmlda": (0.456, 0.448),
    "gmmfa": (0.455, 0.447),
    "mdcr": (0.455, 0.471),
}
# MAP@50, then Percentage, from the SliM2 paper's larger vocabularies.
AT_FIFTY = {
    "slim2": (0.2548, 0.2021, 0.4084, 0.3106),
    "slim2 space=auto": None,
    "scdl": (0.2527, 0.1981, 0.3857, 0.3037),
    "cca": (0.1994, 0.1859, 0.3054, 0.2845),
}
OURS = ("ksrsm", "srsm", "slim2")
OTHERS = ("digits", "BBCSport", "emotions", "Handwritten")
ON_PHOTOGRAPHS = ("ksrsm", "srsm", "sm", "cca", "dscmr")
TITLES = {
    "map": "MAP",
    "map@50": "MAP@50",
    "percentage@0.2": "Percentage",
    "pair_recall@10": "Paired recall@10",
}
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


def losses(study, name, metrics, among=None):
    """Each metric and direction in which a rival has a higher figure than this method."""
    for metric in metrics:
        for direction in study.methods[name]:
            means = {m: scores[direction][metric]["mean"] for m, scores in study.methods.items()}
            ahead = [m for m in rivals_in(among or study.methods) if means[m] > means[name]]
            if ahead:
                where = f"{TITLES[metric]}, {direction.replace('->', ' → ')}"
                yield f"**`{name}` trails {listed(ahead)}** in {where}."


def ranking(study, published=None):
    """Best first, each with the number of methods that beat it."""
    header = ["Method", "MAP", "Average", "Beaten by"]
    rows = [
        [
            f"`{name}`",
            both(study, name, "map"),
            average_with_spread(study, name),
            str(len(better_than(study, name))),
        ]
        for name in best_first(study)
    ]
    if published:
        header += ["Published", "Its average"]
        rows += [[name, "not implemented", "", ""] for name in published.keys() - study.methods]
        for row in rows:
            pair = published.get(row[0].strip("`"))
            row += [f"{pair[0]} / {pair[1]}", f"{sum(pair) / 2:.3f}"] if pair else ["", ""]
    sentences = [*standing(study), *losses(study, "ksrsm", ["map"])]
    return f"{markdown(header, rows)}\n\n{bullets(sentences)}"


def at_fifty(study):
    metrics = ["map@50", "percentage@0.2"]
    rows = []
    for name, figures in AT_FIFTY.items():
        printed = ["{} / {}".format(*figures[i : i + 2]) if figures else "" for i in (0, 2)]
        ours = [both(study, name, metric) for metric in metrics]
        rows.append([f"`{name}`", ours[0], printed[0], ours[1], printed[1]])
    table = markdown(["Method", "MAP@50", "Published", "Percentage", "Published"], rows)
    own = [name for name in AT_FIFTY if name.startswith("slim2")]
    sentences = [one for name in own for one in losses(study, name, metrics, AT_FIFTY)]
    return f"{table}\n\n{bullets(sentences)}"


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
    return data


def main(source, folder, workers):
    warnings.simplefilter("ignore", dxm.DxmWarning)
    studies = {}
    with dxm.Cluster(workers=workers, progress=True):
        data = all_datasets(source, folder)
        for name, (dataset, methods, options) in STUDIES.items():
            output = folder / f"{name}-study"
            studies[name] = dxm.benchmark(data[dataset], output, methods, **options)
            if studies[name].failures:
                sys.exit(f"{name}: {studies[name].failures[0]}")

    tables = {
        "wikipedia": ranking(studies["Wikipedia"], WIKIPEDIA),
        "repeated": ranking(studies["Wikipedia-130"]),
        "at_fifty": at_fifty(studies["Wikipedia"]),
        "pascal": ranking(studies["Pascal"], PASCAL),
        "photographs": by_class_and_pair(studies["photographs"]),
        "siglip": by_class_and_pair(studies["SigLIP"]),
        "corel": ranking(studies["Corel5k"]),
        "others": averages(studies),
    }
    page = jinja2.Template((HERE / "results.md.jinja").read_text(), keep_trailing_newline=True)
    (HERE.parent / "docs" / "results.md").write_text(page.render(**tables))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("folder", type=Path, metavar="WORK_FOLDER")
    parser.add_argument("--workers", type=int)
    main(**vars(parser.parse_args()))
