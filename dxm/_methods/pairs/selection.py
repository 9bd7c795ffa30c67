"""Building a pair model step by step. Each step is kept only if held-out rows gain by it."""

from dataclasses import dataclass

import numpy as np

from dxm._estimator.training_set import read_by_modality
from dxm._methods.kernel_maps import KernelMap
from dxm._methods.moments import Moments
from dxm._methods.pairs.folds import Folds
from dxm._methods.pairs.linear import RidgeCCA, choose_linear
from dxm._methods.pairs.shared import SharedSpace
from dxm._methods.pairs.space import Bend, Hubs, PairSpace, Points, hubness, with_kernel_features
from dxm._methods.scaling import Scaling
from dxm._runtime.rows import Slice
from dxm._store.trees import StoredTree

LANDMARKS = 512
GAMMA = 2.0
BEND_RIDGE = 0.003
BEND_COMPONENTS = 128
BEND_POWER = 2.0
WIDEST_BENT = 256  # a space that needs more components is not short of a kernel
FEWEST_BENT_ROWS = 200
BEND_GAIN = 0.02
HUB_WEIGHTS = (0.0, 0.25, 0.5, 0.75)


@dataclass(frozen=True)
class PairModel:
    space: PairSpace
    folds: Folds
    #: A matrix for each fold and direction, from a model that didn't see that fold.
    closeness: list[np.ndarray]
    facts: dict[str, str]
    shared: SharedSpace | None = None
    #: With ``shared``, for each fold, its own rows' points in that space.
    shared_points: list[Points] | None = None


def fit_pair_model(
    moments: Moments | StoredTree, groups: np.ndarray, keeps_given: bool, *slices: Slice
) -> PairModel:
    """From the moments of all training pairs, and the held-out rows in ``slices``.

    With ``keeps_given``, queries can fall back on a space that the modalities share.
    """
    rows = read_by_modality(*slices)
    folds = Folds(groups, rows)
    known = moments.load() if isinstance(moments, StoredTree) else moments
    linear = choose_linear(known, rows, folds, keeps_given)
    by_fold = linear.points
    final = {m: PairSpace(linear.parts)(matrix, m) for m, matrix in rows.items()}

    bends = None
    if not linear.centres and (bent := _bent_if_better(by_fold, folds)):
        by_fold = bent
        bends = _fit_bends(final)
        final = {m: bends[m](points) for m, points in final.items()}

    hubnesses = _held_out_hubness(by_fold, folds)
    usual = {m: float(np.concatenate([one[m] for one in hubnesses]).mean()) for m in final}
    weight, closeness = _choose_hub_weight(folds.closeness(by_fold), hubnesses, usual, folds)
    hubs = None
    if weight:
        hubs = {m: Hubs(weight, _others(m, final).astype(np.float32), usual[m]) for m in final}
    facts = {"Kernel step": "yes" if bends else "no", "Hub correction": f"{weight:g}"}
    space, facts = PairSpace(linear.parts, bends, hubs), linear.facts | facts
    if not linear.centres:
        return PairModel(space, folds, closeness, facts)
    offsets = [{m: weight * (one[m] - usual[m]) for m in one} for one in hubnesses]
    closeness = _standard_closeness(by_fold, offsets, linear.centres, folds)
    shared = SharedSpace.of(final, linear.centres)
    given = [{m: x[:, : rows[m].shape[1]] for m, x in points.items()} for points in by_fold]
    return PairModel(space, folds, closeness, facts, shared, folds.of_held(given))


def _standard_closeness(
    by_fold: list[Points], offsets: list[Points], centres: Points, folds: Folds
) -> list[np.ndarray]:
    """The closeness in a shared space, as a matrix for each fold and direction."""
    matrices = []
    for points, of_fold, held, kept in zip(by_fold, offsets, folds.held, folds.kept, strict=True):
        shared = SharedSpace.of({m: x[kept] for m, x in points.items()}, centres)
        vectors = {m: np.column_stack([x[held], of_fold[m]]) for m, x in points.items()}
        for source, target in folds.directions:
            queries = shared.as_queries(vectors[source][: folds.n_queries], source, target)
            matrices.append(queries @ shared.as_items(vectors[target]).T)
    return matrices


def _bent_if_better(by_fold: list[Points], folds: Folds) -> list[Points] | None:
    width = max(points.shape[1] for points in by_fold[0].values())
    if width > WIDEST_BENT or len(folds.groups) < FEWEST_BENT_ROWS:
        return None
    bent = []
    for points, kept in zip(by_fold, folds.kept, strict=True):
        bends = _fit_bends({m: x[kept] for m, x in points.items()})
        bent.append({m: bends[m](x) for m, x in points.items()})
    gain = folds.loss(folds.closeness(by_fold)) - folds.loss(folds.closeness(bent))
    return bent if gain > BEND_GAIN else None


def _fit_bends(points: Points) -> dict[str, Bend]:
    maps = {}
    features = {}
    for m, x in points.items():
        as_given = Scaling("none", np.zeros(x.shape[1]), np.ones(x.shape[1]))
        n_landmarks = min(LANDMARKS, 2 * LANDMARKS // len(points))
        landmarks = x[np.random.default_rng(0).permutation(len(x))[:n_landmarks]]
        maps[m] = KernelMap.fit("rbf", as_given, GAMMA, landmarks)
        features[m] = with_kernel_features(x, maps[m])
    centres = {m: x.mean(axis=0) for m, x in features.items()}
    cca = RidgeCCA.of_rows({m: x - centres[m] for m, x in features.items()})
    matrices = cca.solve(BEND_RIDGE).weighted(BEND_COMPONENTS, BEND_POWER)
    return {m: Bend(maps[m], centres[m], matrices[m]) for m in points}


def _others(modality: str, points: Points) -> np.ndarray:
    """As many points of the other modalities as one modality has."""
    others = [x for m, x in points.items() if m != modality]
    return np.vstack([x[start :: len(others)] for start, x in enumerate(others)])


def _held_out_hubness(by_fold: list[Points], folds: Folds) -> list[Points]:
    measured = []
    for points, held, kept in zip(by_fold, folds.held, folds.kept, strict=True):
        known = {m: x[kept] for m, x in points.items()}
        measured.append({m: hubness(x[held], _others(m, known)) for m, x in points.items()})
    return measured


def _choose_hub_weight(
    cosines: list[np.ndarray], hubnesses: list[Points], usual: dict[str, float], folds: Folds
) -> tuple[float, list[np.ndarray]]:
    offsets = []
    for of_fold in hubnesses:
        for source, target in folds.directions:
            of_queries = of_fold[source][: folds.n_queries, None] - usual[source]
            offsets.append(of_queries + of_fold[target] - usual[target])

    def corrected(weight: float) -> list[np.ndarray]:
        return [cosine - weight * offset for cosine, offset in zip(cosines, offsets, strict=True)]

    best = min(HUB_WEIGHTS, key=lambda weight: round(folds.loss(corrected(weight)), 9))
    return best, corrected(best)
