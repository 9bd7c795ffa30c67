"""A benchmark's figures."""

from typing import Any

from matplotlib.figure import Figure

from dxm._report import figures as plots
from dxm._report.comparison import Estimate
from dxm._report.describe import settings
from dxm._report.figures import INK, Details, Drawing, Plot, Point
from dxm._report.study.result import BenchmarkResult


def _by_method(result: BenchmarkResult, titles: list[str]) -> tuple[Figure, list[Any]]:
    """Panels with a line for each method, from the top down."""
    names = list(map(plots.shortened, result.methods))
    figure, axes = plots.panels(titles, 0.9 + 0.2 * len(names), 3)
    for number, panel in enumerate(axes):
        panel.set_yticks(range(len(names)), names)
        panel.tick_params(labelleft=number % 3 == 0)
        panel.set_ylim(len(names) - 0.5, -0.5)
        panel.grid(alpha=0.3)
        panel.set_axisbelow(True)
    return figure, axes


def _point(
    result: BenchmarkResult, name: str, direction: str, metric: str, value: Any = None
) -> Point | None:
    """With the spread that the table shows, or else the usual one."""
    found = result._estimate(result.style.spread, name, direction, metric)
    if not isinstance(found, Estimate):
        return None
    mean, margin = found.value, found.margin or 0.0
    return Point(value, mean, *(found.bounds or (mean - margin, mean + margin)))


def _with_spread(result: BenchmarkResult, metric: str) -> str:
    if result.repeats == 1:
        return metric if metric == "median_rank" else f"{metric}, 95% interval"
    kinds = {"sem": "± s.e.", "ci": "95% interval"}
    return f"{metric}, {kinds.get(result.style.spread or '', '± s.d.')}"


def _means(result: BenchmarkResult) -> Figure:
    figure, axes = _by_method(result, [direction for direction, _ in result._columns])
    for panel, (direction, metric) in zip(axes, result._columns, strict=True):
        for place, name in enumerate(result.methods):
            if point := _point(result, name, direction, metric):
                panel.plot([point.low, point.high], [place, place], color=INK)
                panel.plot(point.mean, place, "o", ms=4, color=INK)
        panel.set_xlabel(_with_spread(result, metric))
    return figure


def _sweep(
    result: BenchmarkResult, parameter: str
) -> dict[tuple[str, str], dict[str, list[Point]]]:
    """For each column of the table, a line for each method and setting of its other parameters."""
    lines: dict[tuple[str, str], dict[str, list[Point]]] = {}
    for name in result.methods:
        others = result._setting(name)
        if parameter not in others:
            continue
        value = others.pop(parameter)
        line = f"{result._family(name)} {settings(others)}".strip()
        for direction, metric in result._columns:
            if point := _point(result, name, direction, metric, value):
                panel = (direction, _with_spread(result, metric))
                lines.setdefault(panel, {}).setdefault(line, []).append(point)
    return lines


def _costs(result: BenchmarkResult) -> Figure:
    costs = list(result.costs.values())
    columns = {
        "Fitting": ("seconds", [cost["fit_seconds"] for cost in costs]),
        "Encoding and ranking": ("seconds", [cost["rank_seconds"] for cost in costs]),
        "Memory": ("MB", [cost["memory_bytes"] / 1e6 for cost in costs]),
    }
    figure, axes = _by_method(result, list(columns))
    places = range(len(costs))
    for panel, (unit, values) in zip(axes, columns.values(), strict=True):
        panel.barh(places, values, color=INK)
        panel.set_xlabel(unit)
    return figure


def _draw(result: BenchmarkResult, details: Details) -> Drawing:
    if result.methods:
        yield "means", "Means and spreads", _means(result)
        for parameter in result._swept:
            if lines := _sweep(result, parameter):
                yield f"sweep-{parameter}", f"Against {parameter}", plots.against(parameter, lines)
        yield from plots.figures_by_class(details)
        yield "costs", "Time and memory", _costs(result)


def figures(result: BenchmarkResult, details: Details) -> list[Plot]:
    return plots.saved(_draw(result, details), ("pdf",), result.synthetic)
