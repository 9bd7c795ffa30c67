"""The report's figures."""

import io
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from dxm._data.directions import for_display
from dxm._store.manifests import RunManifest

Runs = dict[str, RunManifest]
Details = dict[str, dict[str, Any]]  # by run, then by direction
MOST_CLASSES = 40
LEGEND_CHARACTERS = 140  # across a figure
#: For each ten methods, whose colours are like those of the ten before.
DASHES = ("-", "--", ":", "-.")
MARKERS = ("o", "^", "s", "x")
STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a class may be called $5
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "dxm",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
UNDATED: Any = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}, "png": {}}


def colour(i: int) -> Any:
    return mpl.colormaps["tab20"](2 * i % 20 + i // 10 % 2)


def panels(titles: list[str], height: float, columns: int = 2) -> tuple[Figure, list[Any]]:
    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(9.6, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(for_display(title))
    return figure, axes


def _legend(figure: Figure, handles: list[Any], names: Details) -> None:
    if len(names) > 1:
        fitting = max(LEGEND_CHARACTERS // (max(map(len, names)) + 8), 1)
        columns = min(len(names), fitting, 8)
        figure.legend(handles, list(names), loc="outside lower center", ncols=columns)


def curves(details: Details, directions: list[str]) -> Figure:
    figure, axes = panels(directions, 3.4, 2 if len(directions) < 5 else 3)
    for panel, direction in zip(axes, directions, strict=True):
        for i, run in enumerate(details.values()):
            curve = run[direction]["curve"]
            dashes = DASHES[i // 10 % len(DASHES)]
            panel.plot(np.linspace(0, 1, len(curve)), curve, dashes, color=colour(i))
        panel.set(xlabel="recall", ylabel="interpolated precision", xlim=(0, 1), ylim=(0, None))
    _legend(figure, list(axes[0].lines), details)
    return figure


def map_by_class(details: Details, directions: list[str]) -> Figure:
    first = next(iter(details.values()))
    # The queries of a class may all lack one modality.
    names = list(dict.fromkeys(name for d in directions for name, _ in first[d]["map_by_class"]))
    columns = 1 if len(names) > 20 or len(directions) == 3 else 2
    if len(directions) > 4:
        columns = 3
    figure, axes = panels(directions, 3.4, columns)
    for panel, direction in zip(axes, directions, strict=True):
        for i, run in enumerate(details.values()):
            by_name = dict(map(tuple, run[direction]["map_by_class"]))
            places = np.arange(len(names)) + 0.6 * ((i + 0.5) / len(details) - 0.5)
            values = [by_name.get(name, np.nan) for name in names]
            panel.plot(places, values, MARKERS[i // 10 % len(MARKERS)], ms=4, color=colour(i))
        panel.set(ylabel="MAP", ylim=(0, None))
        panel.grid(axis="y", alpha=0.3)
        if len(names) <= MOST_CLASSES:
            panel.set_xticks(range(len(names)), [name[:24] for name in names], rotation=90)
        elif len(names) <= 100:  # as ticks, so many would take a good part of a run's last seconds
            panel.set_xticks([])
            below = {"transform": panel.get_xaxis_transform(), "ha": "center", "va": "top"}
            for place, name in enumerate(names):
                panel.text(place, -0.02, name[:24], rotation=90, fontsize=6, **below)
        else:
            panel.set_xlabel("class")
    _legend(figure, list(axes[0].lines), details)
    return figure


def _objective(objectives: dict[str, list[float]]) -> Figure:
    figure, axes = panels(list(objectives), 2.6)
    for panel, values in zip(axes, objectives.values(), strict=True):
        panel.plot(range(1, len(values) + 1), values, "o-", ms=3)
        panel.set(xlabel="round", ylabel="objective")
        panel.locator_params(axis="x", integer=True)
    return figure


def _atom_usage(stored: dict[str, Any], names: list[str]) -> Figure:
    usage = {modality: np.asarray(values) for modality, values in stored.items()}
    figure, axes = panels(list(usage), 1.2 + 0.14 * min(len(names), MOST_CLASSES), 1)
    for panel, values in zip(axes, usage.values(), strict=True):
        order = np.lexsort((-values.max(axis=0), values.argmax(axis=0)))
        shown = np.ma.masked_equal(values[:, order], 0)
        image = panel.imshow(shown, aspect="auto", interpolation="none", cmap="viridis_r", vmin=0)
        figure.colorbar(image, label="RMS coefficient")
        panel.set_xlabel("atoms, sorted by the class that uses them most (white: unused)")
        if len(names) <= MOST_CLASSES:
            panel.set_yticks(range(len(names)), [name[:24] for name in names])
    return figure


def figures_by_class(details: Details) -> Iterator[tuple[str, str, Figure]]:
    first = next(iter(details.values()))
    directions = [d for d in first if all("curve" in run.get(d, {}) for run in details.values())]
    if directions:
        yield "precision-recall", "Precision and recall", curves(details, directions)
        yield "map-by-class", "MAP by class", map_by_class(details, directions)


def _draw(runs: Runs, details: Details) -> Iterator[tuple[str, str, Figure]]:
    yield from figures_by_class(details)
    fits = {name: run.training for name, run in runs.items() if run.training}
    objectives = {name: fit.objective for name, fit in fits.items() if fit.objective}
    if objectives:
        yield "objective", "Objective by round", _objective(objectives)
    if len(runs) == 1:
        [run] = runs.values()
        if run.training and run.training.atom_usage:
            usage = _atom_usage(run.training.atom_usage, run.classes)
            yield "atom-usage", "The atoms that each class uses", usage


def figures(runs: Runs, details: Details) -> list[dict[str, Any]]:
    """Each figure's name and title, and its bytes as SVG and PNG."""
    synthetic = any(run.synthetic for run in runs.values())
    return saved(_draw(runs, details), ("svg", "png"), synthetic)


def saved(
    drawing: Iterator[tuple[str, str, Figure]], suffixes: tuple[str, ...], synthetic: bool
) -> list[dict[str, Any]]:
    """``drawing`` is a generator, so that it too runs under the style."""
    drawn = []
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, title, figure in drawing:
            if synthetic:
                figure.suptitle("Synthetic data")
            entry: dict[str, Any] = {"name": name, "title": title}
            for suffix in suffixes:
                out = io.BytesIO()
                figure.savefig(out, format=suffix, dpi=130, metadata=UNDATED[suffix])
                figure.set_layout_engine("none")
                entry[suffix] = out.getvalue()
            drawn.append(entry)
    return drawn
