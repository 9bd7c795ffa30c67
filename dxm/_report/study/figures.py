"""A benchmark's figures."""

from collections.abc import Iterator
from typing import Any

from matplotlib.figure import Figure

from dxm._report.figures import Details, colour, figures_by_class, panels, saved
from dxm._report.study.result import BenchmarkResult, shown_directions

LONGEST_NAME = 32


def _by_method(result: BenchmarkResult, titles: list[str]) -> tuple[Figure, list[Any]]:
    """Panels with a line for each method, from the top down."""
    names = [name[:LONGEST_NAME] for name in result.methods]
    figure, axes = panels(titles, 0.9 + 0.2 * len(names), 3)
    for number, panel in enumerate(axes):
        panel.set_yticks(range(len(names)), names)
        panel.tick_params(labelleft=number % 3 == 0)
        panel.set_ylim(len(names) - 0.5, -0.5)
        panel.grid(alpha=0.3)
        panel.set_axisbelow(True)
    return figure, axes


def _means(result: BenchmarkResult) -> Figure:
    columns = [(m, d) for m in result.metrics for d in shown_directions(result.methods)]
    figure, axes = _by_method(result, [direction for _, direction in columns])
    for panel, (metric, direction) in zip(axes, columns, strict=True):
        for place, name in enumerate(result.methods):
            spread = result._scores(name).get(direction, {}).get(metric)
            if spread is None:
                continue
            mean, std = spread["mean"], spread["std"]
            bounds = result._bounds(name, direction, metric) or (mean - std, mean + std)
            panel.plot(bounds, [place, place], color=colour(place))
            panel.plot(mean, place, "o", ms=4, color=colour(place))
        panel.set_xlabel(f"{metric}, {'± s.d.' if result.repeats > 1 else '95% interval'}")
    return figure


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
        panel.barh(places, values, color=[colour(place) for place in places])
        panel.set_xlabel(unit)
    return figure


def _draw(result: BenchmarkResult, details: Details) -> Iterator[tuple[str, str, Figure]]:
    if result.methods:
        yield "means", "Means and spreads", _means(result)
        yield from figures_by_class(details)
        yield "costs", "Time and memory", _costs(result)


def figures(result: BenchmarkResult, details: Details) -> list[dict[str, Any]]:
    """Each figure's name and title, and its bytes as SVG and PDF."""
    return saved(_draw(result, details), ("svg", "pdf"), result.synthetic)
