"""Rebuild docs/results.md: every method, with its defaults, beside the published figures.

    python benchmarks/results.py DATA_FOLDER WORK_FOLDER

Finished runs in WORK_FOLDER are reused.
"""

import sys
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
    "CDFE": (0.2655, 0.2059),
    "LSCMR": (0.2021, 0.2229),
    "Bi-LSCMR": (0.2123, 0.2528),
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
    "scdl": (0.2527, 0.1981, 0.3857, 0.3037),
    "cca": (0.1994, 0.1859, 0.3054, 0.2845),
}


def markdown(header, rows):
    return tabulate(rows, header, "github", disable_numparse=True)


def both(result, metric):
    return " / ".join(f"{scores[metric]:.4f}" for scores in result.scores.values())


def ranking(results, paths, published):
    """Best first, each with the methods that it beats on average."""
    comparison = dxm.compare(paths)
    averages = {s["run"]: s for s in comparison.scores if s["direction"] == "average"}
    ties = {name: [] for name in results}
    for test in comparison.tests:
        if test["direction"] == "average" and test["p_corrected"] >= 0.05:
            ties[test["first"]].append(test["second"])
            ties[test["second"]].append(test["first"])

    def printed(name):
        pair = published.get(name)
        return [f"{pair[0]} / {pair[1]}", f"{sum(pair) / 2:.3f}"] if pair else ["", ""]

    rows = []
    for name in sorted(results, key=lambda name: -averages[name]["value"]):
        average = "{value:.3f} [{low:.3f}, {high:.3f}]".format(**averages[name])
        rows.append(
            [
                f"`{name}`",
                both(results[name], "map"),
                average,
                *printed(name),
                ", ".join(ties[name]),
            ]
        )
    rows += [
        [name, "not implemented", "", *printed(name), ""]
        for name in published
        if name not in results
    ]
    return markdown(
        ["Method", "MAP", "Average", "Published", "Its average", "Not told apart from"], rows
    )


def main(source, folder):
    warnings.simplefilter("ignore", dxm.DxmWarning)
    data, runs, paths = datasets(source, folder), {}, {}
    # These data sets' modalities share no space, which cosine needs.
    everything = [name for name in dxm.methods() if name != "cosine"]
    with dxm.Cluster():
        data["Handwritten"] = dxm.import_dataset(
            Path(source, "formats/Handwritten_fea_v73.mat"), Path(folder, "Handwritten")
        )
        data["photographs"] = dxm.extract(
            Path(source, "pascal/pairs.csv"), Path(folder, "photographs")
        )
        for name, dataset in data.items():
            methods = {
                "Wikipedia": everything,
                "Pascal": everything,
                "photographs": ["ksrsm", "srsm", "sm", "cca"],
            }.get(name, ["ksrsm", "sm"])
            paths[name] = {method: Path(folder, f"{name}-{method}") for method in methods}
            runs[name] = {
                method: dxm.run(dataset, path, method) for method, path in paths[name].items()
            }

    wikipedia, others = (
        runs["Wikipedia"],
        [n for n in data if n not in ("Wikipedia", "Pascal", "photographs")],
    )

    def mean_map(result):
        return f"{sum(s['map'] for s in result.scores.values()) / len(result.scores):.3f}"

    tables = {
        "wikipedia": ranking(wikipedia, paths["Wikipedia"], WIKIPEDIA),
        "pascal": ranking(runs["Pascal"], paths["Pascal"], PASCAL),
        "at_fifty": markdown(
            ["Method", "MAP@50", "Published", "Percentage", "Published"],
            [
                [
                    f"`{m}`",
                    both(wikipedia[m], "map@50"),
                    f"{p[0]} / {p[1]}",
                    both(wikipedia[m], "percentage@0.2"),
                    f"{p[2]} / {p[3]}",
                ]
                for m, p in AT_FIFTY.items()
            ],
        ),
        "photographs": markdown(
            ["Method", "MAP", "Paired recall@10"],
            [
                [f"`{m}`", both(r, "map"), both(r, "pair_recall@10")]
                for m, r in runs["photographs"].items()
            ],
        ),
        "others": markdown(
            ["Data", "`ksrsm`", "`sm`"], [[n, *map(mean_map, runs[n].values())] for n in others]
        ),
    }
    page = jinja2.Template((HERE / "results.md.jinja").read_text(), keep_trailing_newline=True)
    (HERE.parent / "docs" / "results.md").write_text(page.render(**tables))


if __name__ == "__main__":
    main(*sys.argv[1:])
