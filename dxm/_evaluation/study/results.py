"""Gathering a benchmark's cells into its result."""

from contextlib import suppress
from typing import Any

from dxm._errors import InputError, warn
from dxm._estimator import parameters
from dxm._evaluation.study import summary
from dxm._evaluation.study.cell import Cell, Cells, Design
from dxm._evaluation.study.entries import Entry
from dxm._evaluation.study.splits import Splits, count_groups
from dxm._metrics.names import RSUM
from dxm._report.report import REPORT
from dxm._report.study.result import BenchmarkResult
from dxm._stages.fitting import leak_notes
from dxm._stages.job import Job
from dxm._store.manifests import BenchmarkManifest

SIZES = ("test_size", "train_per_class", "queries", "train")


def gather(
    work: Job[BenchmarkManifest], table: Cells
) -> tuple[BenchmarkResult, dict[str, dict[str, Any]]]:
    """The result, and by method and direction what the plots show beyond it."""
    study = table.study
    design, splits = study.design, study.splits
    rows, failures = _read(table)
    if RSUM in study.metrics:
        for cell in (cell for cells in rows.values() for cell in cells):
            summary.add_rsum(cell)
    methods = {name: summary.spreads(cells) for name, cells in rows.items()}
    computed = [str(metric) for metric in design.metrics]
    protocol = _protocol(design, splits)

    intervals, tests = summary.intervals_and_tests(study, rows, methods, protocol["overlap"])
    for note in protocol["notes"]:
        warn(note)
    notes = {name: found for name, cells in rows.items() if (found := summary.notes(cells))}
    for name, found in notes.items():
        more = f" The report has {len(found) - 1} more of its notes." if len(found) > 1 else ""
        warn(f"{name}: {found[0]}{more}")
    result = BenchmarkResult(
        repeats=splits.count,
        methods=methods,
        averages=summary.averages(methods, list(dict.fromkeys(computed + study.metrics))),
        metrics=study.metrics,
        intervals=intervals,
        tests=tests,
        failures=failures,
        skipped=study.skipped,
        costs={name: summary.costs(cells) for name, cells in rows.items()},
        settings={e.name: _settings(e, rows.get(e.name, []), splits) for e in study.entries},
        notes=notes,
        protocol=protocol,
        versions=summary.versions(rows),
        command=work.manifest.command,
        blocks=work.blocks,
        synthetic=splits.data.synthetic,
        report=f"{work.store.files}/{REPORT}",
        sweeps={e.name: {"method": e.family, "setting": e.swept} for e in study.entries if e.swept},
        baseline=study.baseline,
        style=study.style,
    )
    return result, {name: summary.mean_details(cells) for name, cells in rows.items()}


def _read(table: Cells) -> tuple[summary.Rows, list[dict[str, Any]]]:
    """A method that failed on a split has no row: its mean would be over other splits."""
    rows, failures = {}, []
    for entry in table.study.entries:
        trees = table.row(entry)
        failed = [
            {"method": entry.name, "split": number, "error": table.failures[name]}
            for number, name in enumerate(trees)
            if name in table.failures
        ]
        failures += failed
        if not failed:
            rows[entry.name] = [Cell(**tree.load()) for tree in trees.values()]
    return rows, failures


def _protocol(design: Design, splits: Splits) -> dict[str, Any]:
    """Sizes are the first split's. Others have as many groups, which may hold other rows."""
    first = splits.draw(0)
    train = first.get(first._training_split)
    if train and train._name == "gallery":
        with suppress(InputError):  # cosine needs no row to learn from
            train, _ = first._to_learn_from("train")
    request = splits.request
    n_trained = count_groups(train) if train else 0
    n_tested = count_groups(first["test"])
    is_redrawn = splits.count > 1 and not request.fixed_split
    n_drawn = splits.count if is_redrawn else 1
    is_given = bool(splits.data._selection) and not request.dividing
    return {
        "dataset": str(splits.data._store.files),
        "fingerprint": splits.data._fingerprint,
        "resplit_in_python": is_given or bool(splits.folds),
        "description": splits.description,
        "own_protocol": splits.protocol is not None,
        "notes": _notes(splits),
        "split_seeds": splits.split_seeds,
        **{name: getattr(request, name) for name in SIZES},
        "unseen_classes": list(map(splits.unseen, range(n_drawn))) if splits.unseen(0) else None,
        "cv": bool(splits.folds),
        "fixed_split": request.fixed_split,
        "label_noise": float(request.label_noise),
        "pair_noise": float(request.pair_noise),
        # Nadeau and Bengio's term for the rows that splits share. Seeds alone are independent.
        "overlap": n_tested / n_trained if is_redrawn else 0.0,
        "train_rows": len(train) if train else 0,
        "train_groups": n_trained,
        "test_rows": len(first["test"]),
        "test_groups": n_tested,
        "gallery": design.gallery,
        "folds": design.folds if design.tuned_for else None,
        "tuned_for": str(design.tuned_for) if design.tuned_for else None,
        "seed": splits.seed,
    }


def _notes(splits: Splits) -> list[str]:
    if splits.request.unseen_classes == 1:
        return ["With one unseen class every item is relevant, so only the metrics by pair tell."]
    return [] if splits.are_drawn else leak_notes(splits.draw(0))


def _settings(entry: Entry, cells: list[Cell], splits: Splits) -> dict[str, Any]:
    return {
        "method": parameters.name_of(type(entry.estimator)),
        "source_hash": entry.source_hash,
        "params": parameters.as_json(entry.estimator),
        "seeds": [entry.seeds(number, splits.seeds) for number in range(len(splits.seeds))],
        "grid": parameters.plain(entry.grid),
        "tuned": [cell.tuned for cell in cells] if entry.grid else [],
    }
