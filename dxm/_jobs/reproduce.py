"""One paper's experiments, as a benchmark with that paper's report."""

from dataclasses import replace
from functools import partial

from dxm._data.parameters import one_of
from dxm._data.settings import command_line
from dxm._errors import InputError, warn
from dxm._evaluation.study.splits import Splits
from dxm._jobs.benchmark import plan_study, run_study
from dxm._reproduction.data import PaperData, has_images_and_texts, recognised
from dxm._reproduction.published import BENCHMARKS, NUSWIDE, WIKIPEDIA, slim2_paper, srsm_paper
from dxm._reproduction.report import SAMPLED_QUERIES, reproduction_files
from dxm._reproduction.result import Reproduction, reproduction
from dxm._store.dataset import Dataset, open_dataset
from dxm._store.files import Files, Location

OTHER = "other"


def reproduce(
    paper: str,
    dataset: Location | Dataset,
    output: Location,
    *,
    like: str | None = None,
    overwrite: bool = False,
) -> Reproduction:
    """Make a paper's tables and figures on a data set, beside the published ones.

    It is a ``benchmark`` of the paper's methods on the data set's own split, and resumes as one.
    Test queries rank the test split. On NUS-WIDE it takes the paper's subset of ten classes.

    Parameters
    ----------
    paper
        ``"srsm"`` or ``"slim2"``.
    like
        The benchmark that the data set is a copy of: ``"wikipedia"``, ``"nuswide"``, ``"pascal"``
        or ``"other"``. By default its classes and its shape tell.
    overwrite
        Replace a store that is at ``output``, and compute every method again.
    """
    one_of("srsm", "slim2").check("paper", paper)
    one_of(*BENCHMARKS, OTHER, None).check("like", like)
    whole = open_dataset(dataset)
    if not whole["test"]._labels.matrix.nnz:
        raise InputError(
            f"Both papers rank by class, and the test rows of {whole._store.files} have no labels. "
            "Compare methods by their pairs with `dxm benchmark`."
        )
    benchmark = _benchmark_of(whole, like)
    # The setting for Wikipedia has one penalty for images and another for texts.
    preset = WIKIPEDIA if benchmark != NUSWIDE and has_images_and_texts(whole) else NUSWIDE
    data = PaperData.of(whole, srsm_paper() if paper == "srsm" else slim2_paper(preset), benchmark)

    tables = data.paper.tables
    methods = [row.entry for table in tables for row in table.rows]
    metrics = list(dict.fromkeys(table.metric for table in tables))
    splits = Splits(data.rows, count=1, seed=0)
    study = plan_study(splits, output, methods, gallery="test", metrics=metrics)
    study.design = replace(study.design, n_sampled=SAMPLED_QUERIES)
    words = ["dxm", "reproduce", paper, str(whole._store.files), "-o", str(Files.at(output))]
    study.command = command_line([*words, "--like", like] if like else words)
    result = run_study(study, output, overwrite, partial(reproduction_files, data))
    for note in data.notes:
        warn(note)
    return reproduction(data, result)


def _benchmark_of(data: Dataset, like: str | None) -> str | None:
    if like is None:
        return recognised(data)
    if like == OTHER:
        return None
    if not has_images_and_texts(data):
        raise InputError(
            f"{like} has the modalities image and text, and {data._store.files} has "
            f"{', '.join(data.modalities)}. Import it under those names with --map, or drop --like."
        )
    return like
