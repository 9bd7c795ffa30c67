"""What a benchmark writes for people: tables that compile, figures and one offline page."""

import csv
import re
import subprocess

import pytest
from helpers import program

import dxm
from dxm._report.figures import look

pytestmark = pytest.mark.rendered

NAMES = ["my_cca 100% R&D", r"[x] #1 $5 {a} ~^\ <b>|", "*SliM² λ=0.1 Ω é"]
DOCUMENT = r"""\documentclass{article}
\usepackage{booktabs}
\begin{document}
\input{%s}
\end{document}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


@pytest.fixture(scope="module")
def result(toy_store, folder):
    methods = dict(zip(NAMES, ["cca", "pls", "blm"], strict=True))
    return dxm.benchmark(toy_store, folder, methods, repeats=3, metrics=["map", "pair_recall@5"])


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("table", ["table.tex", "costs.tex"])
def test_the_latex_compiles(table, result, folder, tmp_path):
    (tmp_path / "paper.tex").write_text(DOCUMENT % (folder / table))
    call = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    finished = subprocess.run(call, cwd=tmp_path, capture_output=True, errors="replace")
    assert finished.returncode == 0, finished.stdout
    assert "Missing character" not in (tmp_path / "paper.log").read_text(errors="replace")
    assert r"my\_cca 100\% R\&D" in (folder / table).read_text()


def test_every_table_has_the_results_figures(result, folder):
    spread = result.methods[NAMES[0]]["image->text"]["map"]
    for name in ("table.txt", "table.md", "table.tex"):
        text = (folder / name).read_text()
        assert re.search(rf"{spread['mean']:.4f}\D+{spread['std']:.4f}", text)
    row = rows_of(folder / "table.csv")[0]
    assert (row["method"], row["direction"], row["metric"]) == (NAMES[0], "image->text", "map")
    assert [float(row[f"split {number}"]) for number in range(3)] == spread["values"]
    assert len(rows_of(folder / "tests.csv")) == 3 * 3 * 2
    lines = result.to_markdown().splitlines()[:5]
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in lines} == {9}
    assert len(result.to_frame()) == len(rows_of(folder / "table.csv"))


def test_the_curves_and_classes_agree_with_the_table(result, folder):
    def values(name, column):
        chosen = [r for r in rows_of(folder / name) if r["method"] == NAMES[1]]
        return [float(r[column]) for r in chosen if r["direction"] == "text->image"]

    mean = result.methods[NAMES[1]]["text->image"]["map"]["mean"]
    assert sum(values("map-by-class.csv", "map")) / 3 == pytest.approx(mean, abs=0.005)
    curve = values("precision-recall.csv", "precision")
    assert curve == sorted(curve, reverse=True)
    assert curve[-1] < mean < curve[0]
    at_k = dict(
        zip(*(values("precision-at-k.csv", key) for key in ("k", "precision")), strict=True)
    )
    assert list(at_k) == [1, 2, 5, 10, 20, 50, 100]  # the gallery has 150 items
    assert at_k[10] == pytest.approx(
        result.methods[NAMES[1]]["text->image"]["precision@10"]["mean"]
    )
    assert all(float(row["fit_seconds"]) > 0 for row in rows_of(folder / "costs.csv"))


def test_digits_and_spread_can_be_chosen(result):
    spread = result.methods[NAMES[0]]["image->text"]["map"]
    mean, error = 100 * spread["mean"], 100 * spread["std"] / 3**0.5
    assert re.search(
        rf"{mean:.2f}\D+{error:.2f} ", result.to_markdown(digits=2, spread="sem", percent=True)
    )
    plain = result.to_latex(digits=2, spread="none")
    assert re.search(rf"{spread['mean']:.2f}\D", plain)
    assert r"\pm" not in plain


def test_twenty_lines_can_be_told_apart_without_colour():
    keys = ("marker", "markerfacecolor", "fillstyle")
    assert len({tuple(look(number)[key] for key in keys) for number in range(20)}) == 20


def test_a_sweep_and_a_tuning_are_plotted_against_each_parameter(toy_store, tmp_path):
    dxm.benchmark(toy_store, tmp_path / "sweep", "cca ridge=0.1,1,10 preprocess=unit,standard")
    assert [path.name for path in sorted(tmp_path.glob("sweep/figures/sweep*"))] == [
        "sweep-preprocess.pdf",
        "sweep-ridge.pdf",
    ]
    dxm.tune(
        toy_store,
        tmp_path / "tuned",
        "cca",
        grid={"ridge": [0, 1]},
        line={"power": [1, 2]},
        folds=2,
    )
    assert [path.name for path in sorted(tmp_path.glob("tuned/figures/*"))] == [
        "tuning-power.pdf",
        "tuning-ridge.pdf",
    ]
    for row in rows_of(tmp_path / "tuned" / "trials.csv"):
        assert row["setting"] == f"ridge={row['ridge']} power={row['power']}".removesuffix(
            " power="
        )


def test_figures_are_pdfs_without_the_fonts_that_publishers_refuse(result, folder):
    found = {path.name: path.read_bytes() for path in (folder / "figures").iterdir()}
    names = ("means", "precision-recall", "precision-at-k", "map-by-class", "costs")
    assert set(found) == {f"{name}.pdf" for name in names}
    assert all(pdf.startswith(b"%PDF") and b"/Type3" not in pdf for pdf in found.values())


def test_the_page_needs_no_other_file_and_shows_names_as_they_are(result, folder, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((folder / "report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.locator("#scores td:nth-child(2)").all_inner_texts() == NAMES
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 5
    assert page.locator("#command").inner_text() == result.command
    assert "Splits: 0, 1, 2." in page.locator("#protocol").inner_text()
