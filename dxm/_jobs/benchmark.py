"""A results table: several methods on the same splits."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from dxm._data import parameters as rules
from dxm._data.settings import command_line
from dxm._errors import InputError, warn
from dxm._evaluation import scoring
from dxm._evaluation.study.cell import Cells, Design, Study, need_of
from dxm._evaluation.study.entries import Entry, Methods, baseline_among, entries_of, typed_settings
from dxm._evaluation.study.splits import USUAL_TEST_SIZE, SplitRequest, Splits, flag_of
from dxm._evaluation.study.summary import gather
from dxm._evaluation.validation import FOLDS, metric_for
from dxm._metrics.names import RECALLS, RSUM, Metric, as_names, choose, headline
from dxm._report.comparison import TableStyle
from dxm._report.report import Details, study_files
from dxm._report.study.result import BenchmarkResult
from dxm._stages import fitting
from dxm._stages.job import Job, begin_job, job_transaction
from dxm._store.dataset import Dataset, open_dataset
from dxm._store.files import Files, Location
from dxm._store.manifests import BenchmarkManifest, Identity
from dxm._store.transaction import Transaction

USUAL_FOLDS = 5


def benchmark(
    dataset: Location | Dataset,
    output: Location,
    methods: Methods,
    *,
    repeats: int | None = None,
    test_size: float | None = None,
    train_per_class: int | None = None,
    queries: int | None = None,
    train: int | None = None,
    unseen_classes: int | None = None,
    cv: Any = None,
    fixed_split: bool = False,
    label_noise: float = 0.0,
    pair_noise: float = 0.0,
    tune: bool = False,
    folds: int = USUAL_FOLDS,
    params: Mapping[str, Any] | None = None,
    gallery: str | None = None,
    metrics: Iterable[str] = (),
    baseline: str | None = None,
    digits: int | None = None,
    spread: str | None = None,
    percent: bool = False,
    seed: int | None = None,
    overwrite: bool = False,
) -> BenchmarkResult:
    """Run methods on the same splits, and write one report with tables, figures and tests.

    Each method on each split is one task, a *cell*. A later call with the same data and kind of
    split computes only the cells that ``output`` lacks. A method that fails stops no other: it
    gets a warning, and is listed in the result's ``failures``.

    Parameters
    ----------
    methods
        One, a list, or a mapping from the table's names to them. Each is an estimator, a class,
        or text such as ``"cca"``, ``"module:Class"``, ``"slim2 space=auto"`` or
        ``"slim2 preset=wikipedia"``. ``"all"`` stands for every built-in or installed method that
        applies to the data. ``"cca ridge=0.1,1,10"`` is a *sweep*, with a row for each value.
    repeats
        Alone, so many draws of the data set's own protocol. Its splits keep their sizes, their
        classes and the rows that they share, so a gallery or unseen test classes stay as they are.
    test_size, train_per_class
        Either divides all rows into ``train`` and ``test``, once or ``repeats`` times. Split ``i``
        is ``dataset.resplit`` with the seed ``seed + i``.
    queries, train
        Likewise, so many random rows query all the others, of which ``train`` are trained on.
    unseen_classes
        So many random classes are kept from training. Their rows are the queries and the gallery.
    cv
        A scikit-learn splitter, or whatever else its ``cv=`` takes, which divides all rows.
    fixed_split
        All repeats have the first one's split and noise, and differ only in the methods' seed.
    label_noise, pair_noise
        The share of the training rows that gets a wrong label, or a wrong partner.
    tune, folds
        Cross-validate each method's own grid inside each training split.
    params
        Parameters for every method that has them.
    gallery
        The split to rank. By default ``gallery`` if there is one, else ``test``.
    metrics
        Those of the table and the tests; tuning optimises the first. By default ``map``. Without
        labels the table has ``pair_recall@1``, and tuning optimises ``pair_mrr``. The usual
        metrics of a run are computed as well.
    baseline
        A row's name. It is tested against each other row, and no other pair is.
    digits, spread, percent
        How the tables show a figure: its decimals; ``"std"``, ``"sem"``, ``"ci"`` or ``"none"``
        after it; and whether it is multiplied by 100.
    seed
        Of the splits and the tests, and each method's ``random_state`` or ``seed``. By default 0.
        Repeat ``i`` adds ``i`` to the split's seed and to each method's, even to one that you set.
    overwrite
        Replace a store that is at ``output``, and compute every cell again.

    Examples
    --------
    >>> import dxm
    >>> result = dxm.benchmark(digits, "study", ["cca", "pls"], repeats=2)
    >>> len(result.methods["cca"]["upper->lower"]["map"]["values"])
    2
    """
    data = open_dataset(dataset)
    rules.SEED.check("seed", seed)
    rules.BOOLEAN.check("tune", tune)
    FOLDS.check("folds", folds)
    request = SplitRequest(
        repeats=repeats,
        test_size=test_size,
        train_per_class=train_per_class,
        queries=queries,
        train=train,
        unseen_classes=unseen_classes,
        cv=cv,
        fixed_split=fixed_split,
        label_noise=label_noise,
        pair_noise=pair_noise,
    )
    splits = Splits.of(data, request, int(seed or 0))
    style = TableStyle().but(splits.count, digits=digits, spread=spread, percent=percent)
    study = plan_study(
        splits,
        output,
        methods,
        tune=tune,
        folds=folds,
        params=params,
        gallery=gallery,
        metrics=metrics,
        seed=seed,
        baseline=baseline,
        style=style,
    )
    return run_study(study, output, overwrite, study_files)


def plan_study(
    splits: Splits,
    output: Location,
    methods: Methods,
    *,
    tune: bool = False,
    folds: int = USUAL_FOLDS,
    params: Mapping[str, Any] | None = None,
    gallery: str | None = None,
    metrics: Iterable[str] = (),
    seed: int | None = None,
    baseline: str | None = None,
    style: TableStyle | None = None,
) -> Study:
    entries, skipped = entries_of(methods, params or {}, seed, tune)
    splits.check_gallery(gallery)
    first = splits.draw(0)
    ranked = scoring.gallery_name(first, gallery)
    asked = as_names(metrics)
    computed = scoring.usual_metrics_and(asked, first["test"], first[ranked])
    labelled = Metric("map") in computed
    shown = choose(asked or headline(labelled), paired=ranked == "test", labelled=labelled)
    names = [str(metric) for metric in shown]
    computed = [metric for metric in computed if metric.family != RSUM]  # a sum of usual ones
    tuned_for = None
    if tune:
        aim = names[0] if asked or names == ["map"] else "pair_mrr"
        aim = RSUM if names[: len(RECALLS)] == list(RECALLS) else aim
        tuned_for = metric_for(fitting.training_set(first, "train"), aim, folds)
    design = Design(ranked, computed, int(folds), tuned_for)
    needs = {entry.name: need_of(entry, first, ranked) for entry in entries}
    entries = _those_that_apply(entries, needs, skipped)
    baseline, style = baseline_among(entries, baseline), style or TableStyle()
    options = [
        *(("method", typed) for typed in dict.fromkeys(entry.typed for entry in entries)),
        *(("set", setting) for setting in typed_settings(params or {})),
        *((name, value or None) for name, value in vars(splits.request).items() if name != "cv"),
        ("gallery", gallery),
        *(("metric", metric) for metric in asked),
        ("baseline", baseline),
        *vars(style).items(),
        ("seed", seed),
        *([("tune", True), ("folds", folds)] if tune else []),
    ]
    command = _command(splits.data, output, options)
    return Study(splits, design, entries, needs, skipped, names, baseline, style, command)


def run_study(
    study: Study,
    output: Location,
    overwrite: bool,
    make_files: Callable[[BenchmarkResult, Details], dict[str, bytes]],
) -> BenchmarkResult:
    """Compute the missing cells. ``make_files`` gives the report's files, by their names."""
    splits, data = study.splits, study.splits.data
    identity = Identity(data_fingerprint=data._fingerprint, split=splits.rule)
    identity.gallery = study.design.gallery
    identity.seed = splits.seed if splits.seeds else None
    for number in range(splits.count):
        splits.draw(number)  # which refuses a split that can't be made, before any is stored
    with job_transaction(output, overwrite, [data._store]) as out:
        _adopt_repeats_of_format_2(out, splits)
        work = begin_job(out, BenchmarkManifest, identity, **fitting.about(data))
        cells = Cells(study, work.store.folder)
        _fill(work, cells)
        result, details = gather(work, cells)
        written = {name.partition("/")[0] for name in work.manifest.files}
        if not work.manifest.complete or not written <= set(work.store.files.children()):
            _report(work, cells, result, make_files(result, details))
    for name, error in work.manifest.failures.items():
        warn(f"{name} failed: {error}")
    return result


def _adopt_repeats_of_format_2(out: Transaction, splits: Splits) -> None:
    """There ``--repeats`` alone stood for a test size. The same command computes its cells anew."""
    if out.existing and out.existing.format_version < 3 and splits.protocol:
        identity = out.existing.manifest.identity
        if identity and identity.split == f"a test size of {USUAL_TEST_SIZE}":
            identity.split = splits.rule
            identity.gallery = scoring.gallery_name(splits.data, None)


def _those_that_apply(
    entries: list[Entry], needs: dict[str, int | str], skipped: dict[str, str]
) -> list[Entry]:
    """One that was asked for by name stays, to fail in its cells. The others join ``skipped``."""
    obstacles = {name: need for name, need in needs.items() if isinstance(need, str)}
    if len(obstacles) == len(entries):
        raise InputError(" ".join(dict.fromkeys(obstacles.values())))
    for entry in entries:
        if entry.is_optional and entry.name in obstacles:
            skipped[entry.name] = obstacles[entry.name]
    for name, reason in skipped.items():
        warn(f"{name} is passed over: {reason}")
    return [entry for entry in entries if entry.name not in skipped]


def _command(data: Dataset, output: Location, options: list[tuple[str, Any]]) -> str:
    words = ["dxm", "benchmark", str(data._store.files), "-o", str(Files.at(output))]
    for name, value in options:
        if value is True:
            words.append(flag_of(name))
        elif value is not None and value is not False:
            words += [flag_of(name), str(value)]
    return command_line(words)


def _fill(work: Job[BenchmarkManifest], cells: Cells) -> None:
    """A finished benchmark that grows is unfinished until its new report is there."""
    manifest = work.manifest
    command, planned = cells.study.command, list(cells.planned)
    n_done = len(cells.done())
    if n_done < len(planned) or (manifest.command, manifest.planned) != (command, planned):
        manifest.command = command
        manifest.planned = planned
        manifest.complete = False
        manifest.means = {}
        manifest.failures = {}
        work.publish()
    cells.fill()
    work.blocks["reused"] = n_done
    work.blocks["computed"] = len(cells.done()) - n_done


def _report(
    work: Job[BenchmarkManifest], cells: Cells, result: BenchmarkResult, files: dict[str, bytes]
) -> None:
    manifest = work.manifest
    for name in sorted(set(manifest.files) - set(files)):
        work.store.files.delete(name)
    work.output.write_files(work.store, files)
    manifest.cells = cells.done()
    manifest.means = {
        name: {metric: spread["mean"] for metric, spread in by_metric.items()}
        for name, by_metric in result.averages.items()
    }
    for failure in result.failures:
        manifest.failures.setdefault(failure["method"], failure["error"])
    work.finish()
