"""Latent semantic cross-modal ranking."""

from itertools import permutations

import numpy as np

from dxm._baselines.list_ranking import ListRanking
from dxm._data.matrices import Matrix
from dxm._estimator.hooks import Embedding
from dxm._estimator.terms import Term
from dxm._estimator.training_set import TrainingSet
from dxm._store.store import Folder


class LSCMR(ListRanking):
    """Latent semantic cross-modal ranking (Lu et al.): a large margin in average precision.

    A query q scores an item d by (qU)·(dV). It minimises ½λ(‖U‖² + ‖V‖²) plus the mean over lists
    of a structural hinge, which bounds 1 − AP. Each direction has its own U and V.

    Parameters
    ----------
    n_components
        The most dimensions of the shared space.
    penalty
        λ, the weight of the maps' squared norms.
    list_size
        The items in each training list.
    max_iter
        Rounds of 50 steps. A step ranks a list for each of about 240 queries.
    preprocess
        As in ``SliM2``. Features are always centred.
    random_state
        Seeds the start, the lists and any sample of the training rows.

    Examples
    --------
    >>> import dxm
    >>> train, test = digits["train"], digits["test"].features
    >>> model = dxm.LSCMR(max_iter=2).fit(train.features, train.labels)
    >>> model.similarity(test["upper"][:3], test["lower"][:5], "upper", "lower").shape
    (3, 5)
    """

    _name = "lscmr"
    symmetric = False

    def __init__(
        self,
        *,
        n_components: int = 32,
        penalty: float = 0.001,
        list_size: int = 40,
        max_iter: int = 12,
        preprocess: str | dict[str, str] = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.n_components = n_components
        self.penalty = penalty
        self.list_size = list_size
        self.max_iter = max_iter
        self.preprocess = preprocess
        self.random_state = random_state

    def _fit(self, data: TrainingSet, workspace: Folder) -> None:
        directions = list(permutations(self.modalities_, 2))
        views, solved = self._solve(data, [[direction] for direction in directions])
        maps = dict(zip(directions, solved, strict=True))
        self._projections_ = {}
        for m, view in views.items():
            as_item = [maps[other, m][m] for other in self._others(m)]
            as_query = [maps[m, other][m] for other in self._others(m)]
            self._projections_[m] = view.then(np.hstack(as_item + as_query))

    def _others(self, modality: str) -> list[str]:
        return [other for other in self.modalities_ if other != modality]

    def _embed(self, rows: Matrix, modality: str, target: str | None) -> Embedding:
        """An item has a part for each modality that may ask. A query is zero in all but its own."""
        as_item, as_query = np.hsplit(self._projections_[modality](rows), 2)
        if target is None or target == modality:
            return Embedding(as_item)
        by_target = np.hsplit(as_query, len(self.modalities_) - 1)
        point = by_target[self._others(modality).index(target)]
        parts = [point if m == modality else np.zeros_like(point) for m in self._others(target)]
        return Embedding(np.hstack(parts))

    def term_within(self, modality: str) -> Term | None:
        """Two items compare by the inner product too, though neither is encoded as a query."""
        return None
