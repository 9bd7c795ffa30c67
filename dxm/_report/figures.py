"""The reports' figures. A marker's shape and filling tell the lines apart, so grey will do."""

import io
import warnings
from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dxm._data.directions import for_display
from dxm._report.describe import parameter_text, settings
from dxm._report.results import TuneResult
from dxm._store.manifests import RunManifest

Runs = dict[str, RunManifest]
Details = dict[str, dict[str, Any]]  # by run, then by direction
Drawing = Iterator[tuple[str, str, Figure]]  # each plot's name and title
MOST_CLASSES = 40
LEGEND_CHARACTERS = 130  # across a figure
LONGEST_NAME = 40
#: With more methods than this, curves get taller panels, and the classes a grid of shades.
FEW_METHODS = 5
MOST_SETTINGS = 10  # that a tuning's plot has a line for
INK = "#1f4e8c"
COLOURS = (INK, "#d95f02", "#1b7f5c", "#b2182b", "#6a3d9a", "#8c6d1f", "#222222")
DASHES = ("-", "--", "-.", ":")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*", "<", ">")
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


class Plot(NamedTuple):
    name: str
    title: str
    svg: bytes  # for the page
    files: dict[str, bytes]  # by suffix


def look(number: int) -> dict[str, Any]:
    """How a method's line is drawn. Thirty of them differ in their markers alone."""
    lap, place = divmod(number, len(MARKERS))
    return {
        "color": COLOURS[number % len(COLOURS)],
        "linestyle": DASHES[number % len(DASHES)],
        "linewidth": 1.1,
        "marker": MARKERS[place],
        "markersize": 8 if MARKERS[place] == "*" else 5.5,
        "markeredgewidth": 0.8,
        "markerfacecolor": "white" if lap % 3 == 1 else None,
        "fillstyle": "left" if lap % 3 == 2 else "full",
    }


def shortened(name: str) -> str:
    """Names mostly differ at their ends."""
    half = LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def panels(titles: list[str], height: float, columns: int = 2) -> tuple[Figure, list[Any]]:
    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(9.6, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(for_display(title))
    return figure, axes


def _legend(figure: Figure, names: list[str], looks: list[dict[str, Any]] | None = None) -> None:
    if len(names) < 2:
        return
    names = list(map(shortened, names))
    handles = [Line2D([], [], **one) for one in looks or map(look, range(len(names)))]
    columns = min(len(names), max(LEGEND_CHARACTERS // (max(map(len, names)) + 10), 1), 7)
    figure.set_figheight(figure.get_figheight() + 0.2 * -(-len(names) // columns))
    figure.legend(handles, names, loc="outside lower center", ncols=columns, handlelength=3.2)


def _curve_panels(titles: list[str], n_lines: int) -> tuple[Figure, list[Any]]:
    columns = 2 if len(titles) in (2, 4) else 3
    figure, axes = panels(titles, 3.2 if n_lines <= FEW_METHODS else 4.8, columns)
    for panel in axes:
        panel.grid(alpha=0.25)
    return figure, axes


def curves(details: Details, directions: list[str]) -> Figure:
    figure, axes = _curve_panels(directions, len(details))
    for panel, direction in zip(axes, directions, strict=True):
        for i, run in enumerate(details.values()):
            curve = run[direction]["curve"]
            panel.plot(np.linspace(0, 1, len(curve)), curve, markevery=(i % 4, 4), **look(i))
        panel.set(xlabel="recall", ylabel="interpolated precision", xlim=(-0.02, 1.02))
        panel.set_ylim(0 if len(details) <= FEW_METHODS else None)
    _legend(figure, list(details))
    return figure


def _precision_at(details: Details, directions: list[str]) -> Figure:
    figure, axes = _curve_panels(directions, len(details))
    for panel, direction in zip(axes, directions, strict=True):
        for i, run in enumerate(details.values()):
            cuts, values = zip(*run[direction]["precision_at"], strict=True)
            every = 1 if len(details) <= FEW_METHODS else 2
            panel.plot(cuts, values, markevery=(i % every, every), **look(i))
        panel.set(xlabel="K", ylabel="precision@K", xscale="log")
        panel.set_xticks(cuts, map(str, cuts))
        panel.minorticks_off()
        panel.set_ylim(0 if len(details) <= FEW_METHODS else None)
    _legend(figure, list(details))
    return figure


def map_by_class(details: Details, directions: list[str]) -> Figure:
    first = next(iter(details.values()))
    # The queries of a class may all lack one modality.
    names = list(dict.fromkeys(name for d in directions for name, _ in first[d]["map_by_class"]))
    is_grid = len(details) > FEW_METHODS
    columns = 1 if len(names) > 20 or len(directions) == 3 else 2
    if len(directions) > 4:
        columns = 3
    figure, axes = panels(directions, 1.6 + 0.2 * len(details) if is_grid else 3.4, columns)
    looks = [look(i) | {"linestyle": "none"} for i in range(len(details))]
    for number, (panel, direction) in enumerate(zip(axes, directions, strict=True)):
        by_run = [dict(map(tuple, run[direction]["map_by_class"])) for run in details.values()]
        values = np.array([[by_name.get(name, np.nan) for name in names] for by_name in by_run])
        if is_grid:
            shades = panel.imshow(values, aspect="auto", interpolation="none", cmap="viridis_r")
            figure.colorbar(shades, label="MAP")
            panel.set_yticks(range(len(details)), map(shortened, details))
            panel.tick_params(labelleft=number % columns == 0)
        else:
            for i, row in enumerate(values):
                places = np.arange(len(names)) + 0.6 * ((i + 0.5) / len(details) - 0.5)
                panel.plot(places, row, **looks[i])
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
    _legend(figure, [] if is_grid else list(details), looks)
    return figure


class Point(NamedTuple):
    """A figure at one value of a parameter, and the ends of its error bar."""

    value: Any
    mean: float
    low: float
    high: float


def against(parameter: str, lines: dict[tuple[str, str], dict[str, list[Point]]]) -> Figure:
    """A panel for each title and metric, with a line of points for each name."""
    names = list(dict.fromkeys(name for named in lines.values() for name in named))
    figure, axes = _curve_panels([title for title, _ in lines], len(names))
    values = [point.value for named in lines.values() for line in named.values() for point in line]
    places, scale = _places(values)
    for panel, ((_, metric), named) in zip(axes, lines.items(), strict=True):
        for name, line in named.items():
            points = sorted((places[parameter_text(value)], *rest) for value, *rest in line)
            x, means, lows, highs = np.array(points).T
            style = look(names.index(name))
            panel.vlines(x, lows, highs, color=style["color"], linewidth=0.8)
            panel.plot(x, means, **style)
        panel.set(xlabel=parameter, ylabel=metric, xscale=scale)
        crowded = sum(map(len, places)) > 40
        panel.set_xticks(list(places.values()), map(shortened, places), rotation=45 * crowded)
        panel.minorticks_off()
    _legend(figure, names)
    return figure


def _places(values: list[Any]) -> tuple[dict[str, float], str]:
    """Where each value stands on an axis, by its text, and the scale that spaces them best."""
    distinct = {parameter_text(value): value for value in values}
    if not all(isinstance(one, Real) and not isinstance(one, bool) for one in distinct.values()):
        return {text: place for place, text in enumerate(distinct)}, "linear"
    numbers = np.unique(np.array(list(distinct.values()), float))
    if len(numbers) < 3:
        return distinct, "linear"
    steps = np.diff(numbers)
    if steps.max() < 1.5 * steps.min():
        return distinct, "linear"
    if numbers[0] > 0:
        return distinct, "log"
    return {text: int(numbers.searchsorted(one)) for text, one in distinct.items()}, "linear"


def tuning_figures(result: TuneResult) -> list[Plot]:
    """For each parameter, a line for each of the best settings of the others."""

    def drawing() -> Drawing:
        for parameter in result._tuned:
            lines: dict[str, list[Point]] = {}
            for trial in result.trials:
                others, mean, std = dict(trial["setting"]), trial["mean"], trial["std"]
                if parameter in others:
                    point = Point(others.pop(parameter), mean, mean - std, mean + std)
                    lines.setdefault(settings(others), []).append(point)
            long = [(name, line) for name, line in lines.items() if len(line) > 1]
            if long:
                panel = ("Mean ± standard deviation of the folds", result.metric)
                figure = against(parameter, {panel: dict(long[:MOST_SETTINGS])})
                yield f"tuning-{parameter}", f"{result.metric} against {parameter}", figure

    return saved(drawing(), ("pdf",), result.synthetic)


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


def figures_by_class(details: Details) -> Drawing:
    first = next(iter(details.values()))
    directions = [d for d in first if all("curve" in run.get(d, {}) for run in details.values())]
    if directions:
        yield "precision-recall", "Precision and recall", curves(details, directions)
        if all(run[d].get("precision_at") for run in details.values() for d in directions):
            yield "precision-at-k", "Precision against K", _precision_at(details, directions)
        yield "map-by-class", "MAP by class", map_by_class(details, directions)


def _draw(runs: Runs, details: Details) -> Drawing:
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


def figures(runs: Runs, details: Details) -> list[Plot]:
    synthetic = any(run.synthetic for run in runs.values())
    return saved(_draw(runs, details), ("svg", "png"), synthetic)


def saved(drawing: Drawing, suffixes: tuple[str, ...], synthetic: bool) -> list[Plot]:
    """``drawing`` is a generator, so that it too runs under the style."""
    drawn = []
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, title, figure in drawing:
            if synthetic:
                figure.suptitle("Synthetic data")
            forms = {}
            for suffix in dict.fromkeys(["svg", *suffixes]):
                out = io.BytesIO()
                figure.savefig(out, format=suffix, dpi=130, metadata=UNDATED[suffix])
                figure.set_layout_engine("none")
                forms[suffix] = out.getvalue()
            drawn.append(Plot(name, title, forms["svg"], {s: forms[s] for s in suffixes}))
    return drawn
