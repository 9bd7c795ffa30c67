"""Whether each variable's samples are its rows or its columns, by shapes and by features."""

from collections.abc import Collection, Iterable

import numpy as np

from dxm._data.matrices import dense, stack, unit_rows
from dxm._errors import InputError, warn
from dxm._io.names import medium_of
from dxm._io.plan import is_modality, kind_of
from dxm._io.request import EITHER_WAY, Ambiguity
from dxm._io.variable import Variable

USUAL_CAPTIONS = 5
USUAL_WIDTHS = {256, 384, 512, 640, 768, 1024, 1152, 1280, 1536, 2048, 4096}
WIDEST_COMPARED = 4096
SAMPLE = 200  # parents, with which a pairing is checked
FEWEST_FOUND = 8
WIDEST = 1 << 14  # wider rows are sparse counts, which the sample would make dense


def axis_across_splits(parts: Iterable[dict[str, Variable]]) -> int | None:
    """The axis of the samples, if only that one changes from split to split in some modality."""
    shapes: dict[str, set[tuple[int, ...]]] = {}
    for part in parts:
        for role, variable in part.items():
            if is_modality(role) and variable.is_matrix and not variable.is_oriented:
                shapes.setdefault(role, set()).add(variable.shape)
    axes = set()
    for found in shapes.values():
        changing = [axis for axis in (0, 1) if len({shape[axis] for shape in found}) > 1]
        if len(changing) == 1:
            axes.add(changing[0])
    return axes.pop() if len(axes) == 1 else None


def upright(
    variables: dict[str, Variable],
    samples: str | None,
    likely_axis: int | None = None,
    other_lengths: Collection[int] = (),
) -> dict[str, Variable]:
    """The variables, transposed where needed so that each row is a sample.

    They then have one length, or two: that of the images and that of the texts.
    """
    stated = None if samples is None else int(samples == "columns")
    options = {role: _lengths(role, variable, stated) for role, variable in variables.items()}
    likeliest = options.get("labels", next(iter(options.values())))
    common = [n for n in likeliest if all(n in lengths for lengths in options.values())]
    axis = stated
    if common and stated is None:
        axis = _axis_of_unequal(variables, common[0], likely_axis, other_lengths)
    if common and (stated is not None or axis is None):
        if axis is None:
            axis = _axis_of_others(variables, common[0], likely_axis)
        return {role: _turned(role, v, {common[0]}, axis) for role, v in variables.items()}

    for candidate in (0, 1) if axis is None else (axis,):
        counts = {_lengths(r, v, candidate)[0] for r, v in variables.items() if is_modality(r)}
        if len(counts) == 2 and all(counts & set(lengths) for lengths in options.values()):
            return {role: _turned(role, v, counts, candidate) for role, v in variables.items()}
    raise counts_differ(variables.values())


def counts_differ(variables: Iterable[Variable]) -> InputError:
    variables = list(variables)
    hint = ""
    if any(v.tabular and not v.is_oriented for v in variables):
        hint = (
            " If a file starts with a header that wasn't seen as one, call its column id or label."
        )
    return InputError(
        f"The row counts differ: {_shapes(variables)}. Each needs one row for each sample. Where "
        "images have different numbers of captions, give each caption's image with "
        f"--map pair-index=FILE:VARIABLE. --ignore leaves a variable out.{hint}"
    )


def _shapes(variables: Iterable[Variable]) -> str:
    return "; ".join(f"{v} is {' × '.join(map(str, v.shape))}" for v in variables)


def _lengths(role: str, variable: Variable, axis: int | None) -> list[int]:
    """The numbers of samples that a variable could hold, the likelier first."""
    if variable.is_oriented:
        return [variable.shape[0]]
    if not is_modality(role) and variable.is_vector:
        return [variable.size]
    if kind_of(role) == "labels":
        return sorted(variable.shape[:2], reverse=True)
    return list(variable.shape) if axis is None else [variable.shape[axis]]


def _axis_of_unequal(
    variables: dict[str, Variable], shared: int, likely_axis: int | None, others: Collection[int]
) -> int | None:
    """If the length that the modalities share is their width, the axis on which they differ."""
    modalities = [variable for role, variable in variables.items() if is_modality(role)]
    shapes = {variable.shape for variable in modalities}
    if len(shapes) < 2 or any(variable.is_oriented for variable in modalities):
        return None
    is_labelled = len(modalities) < len(variables)
    if all(shape[1] == shared for shape in shapes):
        few = min(modalities, key=lambda variable: variable.shape[0])
        many = max(modalities, key=lambda variable: variable.shape[0])
        if is_labelled and shared not in (few.shape[0], many.shape[0]):
            return None
        if _lie_in_runs(few, many) or (many.shape[0] in others and many.shape[0] != shared):
            return 0
        if likely_axis is not None:
            return 0 if likely_axis == 0 else None
        return 0 if _is_width(few, many, variables) else None
    if all(shape[0] == shared for shape in shapes) and not is_labelled and likely_axis != 0:
        few, *_, many = sorted((v.transposed() for v in modalities), key=lambda v: v.shape[0])
        is_usual = many.shape[0] == USUAL_CAPTIONS * few.shape[0] and shared <= WIDEST_COMPARED
        if is_usual and _lie_in_runs(few, many):
            return 1
    return None


def _lie_in_runs(few: Variable, many: Variable) -> bool:
    if many.shape[0] % few.shape[0]:
        return False
    return confirms_pairing(few, many, in_runs(few.shape[0], many.shape[0]))


def _is_width(few: Variable, many: Variable, variables: dict[str, Variable]) -> bool:
    """Whether the length that two matrices share is their number of features.

    In 41 × 29 and 205 × 29 it is. In 128 × 693 and 10 × 693 it counts the samples. Between such
    cases, dxm asks.
    """
    (n_few, shared), n_many = few.shape, many.shape[0]
    is_multiple = n_many % n_few == 0
    has_usual_widths = n_few % 64 == 0 and n_many % 64 == 0
    is_tall = shared < n_few and not has_usual_widths
    if _has_unit_rows(few) and _has_unit_rows(many):
        return True
    if _has_unit_rows(few.transposed()) or _has_unit_rows(many.transposed()):
        return False
    if is_multiple and n_many == USUAL_CAPTIONS * n_few and shared != n_few:
        return True
    if is_multiple and is_tall:
        return True
    if shared in (n_few, n_many) and not is_multiple:
        return False
    more_texts = any(v is many and medium_of(role) == "text" for role, v in variables.items())
    is_wide = shared > n_few and shared not in USUAL_WIDTHS
    is_narrow = shared <= n_many
    could_be_captions = more_texts and (is_multiple or is_narrow or shared % 32 == 0)
    if is_wide and not could_be_captions and not (is_multiple and is_narrow):
        warn(f"{_shapes([few, many])}, so their {shared} columns are taken to be the samples.")
        return False
    problem = f"{_shapes([few, many])}, so it is ambiguous whether samples are rows or columns."
    if is_multiple:
        raise Ambiguity(f"{problem} Pass --samples.", *EITHER_WAY)
    raise Ambiguity(
        f"{problem} If they are rows, the row counts differ: give each caption's image with "
        "--map pair-index=FILE:VARIABLE.",
        EITHER_WAY[1],
    )


def _has_unit_rows(variable: Variable) -> bool:
    """Whether the rows are normalised, as the samples of embeddings and histograms are."""
    if variable.shape[1] > 100 * WIDEST_COMPARED:
        return False
    rows = dense(variable.head(10)).astype(float)
    return any(np.allclose(np.linalg.norm(rows, n, axis=1), 1, atol=2e-3) for n in (1, 2))


def _axis_of_others(variables: dict[str, Variable], n_rows: int, likely: int | None) -> int | None:
    """A square matrix lies as it does in the other splits, or as the other modalities do."""
    matrices = [v for role, v in variables.items() if is_modality(role) and v.is_matrix]
    axes = {v.shape.index(n_rows) for v in matrices if v.shape[0] != v.shape[1]}
    if likely is not None and axes <= {likely}:
        return likely
    return axes.pop() if len(axes) == 1 else None


def _turned(role: str, variable: Variable, counts: set[int], axis: int | None) -> Variable:
    if variable.is_oriented or len(variable.shape) != 2:
        return variable
    fitting = [length in counts for length in variable.shape]
    if not all(fitting):
        return variable if fitting[0] else variable.transposed()
    if variable.size == 1:
        return variable
    if axis is None:
        raise Ambiguity(
            f"{variable} is square ({variable.shape[0]} × {variable.shape[1]}), so it is ambiguous "
            "whether samples are its rows or its columns. Pass --samples.",
            *EITHER_WAY,
        )
    return variable.transposed() if axis else variable


def confirms_pairing(few: Variable, many: Variable, parents: np.ndarray) -> bool:
    """Whether most of a sample of the children in ``many`` lie nearest to their parent in ``few``.

    ``parents`` is the parent index, of shape (n_children,).
    """
    if few.shape[1:] != many.shape[1:] or not few.is_matrix or few.shape[1] > WIDEST:
        return False
    n_items = min(few.shape[0], SAMPLE)
    rows = np.flatnonzero(parents < n_items)[: 5 * SAMPLE]
    similarities = _centred(many, rows) @ _centred(few, np.arange(n_items)).T
    found = np.count_nonzero(similarities.argmax(axis=1) == parents[rows])
    chance = len(rows) / n_items
    return bool(found >= max(len(rows) / 2, 2 * chance, FEWEST_FOUND))


def in_runs(n_few: int, n_many: int) -> np.ndarray:
    """The parent index where each parent's children are consecutive: 0, 0, 1, 1, …."""
    return np.arange(n_many) // (n_many // n_few)


def _centred(variable: Variable, rows: np.ndarray) -> np.ndarray:
    values = dense(stack(list(variable.blocks(rows, variable.nan_rows(rows))))).astype(float)
    return unit_rows(values - values.mean(axis=0))
