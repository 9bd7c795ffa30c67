"""Rebuild docs/results.md: every method, with its defaults, beside the published figures.

    python benchmarks/results.py DATA_FOLDER WORK_FOLDER

Each table is one `dxm benchmark` in WORK_FOLDER, whose finished cells are reused.
"""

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
# The data set, the methods and the options of each benchmark.
STUDIES = {
    "Wikipedia": ("Wikipedia", ["all", "slim2 space=auto"], {}),
    "Wikipedia-130": ("Wikipedia", ["all"], {"repeats": 5, "train_per_class": 130}),
    "Pascal": ("Pascal", ["all"], {}),
    "photographs": ("photographs", ["ksrsm", "srsm", "sm", "cca"], {}),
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


def better_than(study, name):
    """The methods whose average is significantly above this one's, the best first."""
    winners = []
    for test in study.tests:
        pair = [test["first"], test["second"]]
        winner, loser = pair if test["difference"] > 0 else reversed(pair)
        if test["direction"] == "average" and test["p_corrected"] < 0.05 and loser == name:
            winners.append(winner)
    return sorted(winners, key=lambda winner: -average(study, winner))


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
        for name in sorted(study.methods, key=lambda name: -average(study, name))
    ]
    if published:
        header += ["Published", "Its average"]
        rows += [[name, "not implemented", "", ""] for name in published.keys() - study.methods]
        for row in rows:
            pair = published.get(row[0].strip("`"))
            row += [f"{pair[0]} / {pair[1]}", f"{sum(pair) / 2:.3f}"] if pair else ["", ""]
    return f"{markdown(header, rows)}\n\n{standing(study)}"


def standing(study):
    """Where rivals come before dxm's own methods, in words."""
    rivals = [name for name in study.methods if name.split()[0] not in (*OURS, "scdl")]
    lines = []
    for name in OURS:
        ahead = [rival for rival in rivals if average(study, rival) > average(study, name)]
        surely = [f"`{rival}`" for rival in better_than(study, name) if rival in rivals]
        if not ahead:
            lines.append(f"- No rival has a higher average than `{name}`.")
            continue
        verdict = f"Significantly so: {', '.join(surely)}." if surely else "None significantly so."
        lines.append(f"- **`{name}` trails {len(ahead)} of the {len(rivals)} rivals.** {verdict}")
    return "\n".join(textwrap.fill(line, 105, subsequent_indent="  ") for line in lines)


def at_fifty(study):
    rows = []
    for name, figures in AT_FIFTY.items():
        printed = ["{} / {}".format(*figures[i : i + 2]) if figures else "" for i in (0, 2)]
        ours = [both(study, name, metric) for metric in ("map@50", "percentage@0.2")]
        rows.append([f"`{name}`", ours[0], printed[0], ours[1], printed[1]])
    return markdown(["Method", "MAP@50", "Published", "Percentage", "Published"], rows)


def all_datasets(source, folder):
    data = datasets(source, folder)
    data["Handwritten"] = dxm.import_dataset(
        Path(source, "formats/Handwritten_fea_v73.mat"), Path(folder, "Handwritten")
    )
    corel = Path(source, "corel5k")
    data["Corel5k"] = dxm.import_dataset(
        corel, Path(folder, "Corel5k"), mapping={"text": corel / "Corel5k.xml"}
    )
    data["photographs"] = dxm.extract(Path(source, "pascal/pairs.csv"), Path(folder, "photographs"))
    return data


def main(source, folder):
    warnings.simplefilter("ignore", dxm.DxmWarning)
    studies = {}
    with dxm.Cluster(progress=True):
        data = all_datasets(source, folder)
        for name, (dataset, methods, options) in STUDIES.items():
            output = Path(folder, f"{name}-study")
            studies[name] = dxm.benchmark(data[dataset], output, methods, **options)
            if studies[name].failures:
                sys.exit(f"{name}: {studies[name].failures[0]}")

    photographs = studies["photographs"]
    tables = {
        "wikipedia": ranking(studies["Wikipedia"], WIKIPEDIA),
        "repeated": ranking(studies["Wikipedia-130"]),
        "at_fifty": at_fifty(studies["Wikipedia"]),
        "pascal": ranking(studies["Pascal"], PASCAL),
        "corel": ranking(studies["Corel5k"]),
        "photographs": markdown(
            ["Method", "MAP", "Paired recall@10"],
            [
                [f"`{m}`", both(photographs, m, "map"), both(photographs, m, "pair_recall@10")]
                for m in photographs.methods
            ],
        ),
        "others": markdown(
            ["Data", "`ksrsm`", "`sm`"],
            [[n, *(f"{average(studies[n], m):.3f}" for m in ("ksrsm", "sm"))] for n in OTHERS],
        ),
    }
    page = jinja2.Template((HERE / "results.md.jinja").read_text(), keep_trailing_newline=True)
    (HERE.parent / "docs" / "results.md").write_text(page.render(**tables))


if __name__ == "__main__":
    main(*sys.argv[1:])
