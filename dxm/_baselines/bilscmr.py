"""Bi-directional latent semantic cross-modal ranking."""

from itertools import permutations

from dxm._baselines.list_ranking import ListRanking
from dxm._data.matrices import Matrix
from dxm._estimator.hooks import Embedding
from dxm._estimator.training_set import TrainingSet
from dxm._store.store import Folder


class BiLSCMR(ListRanking):
    """Bi-directional LSCMR (Wu et al.'s Bi-CMSRM): one space, trained on every direction's lists.

    It adds up the hinges of ``LSCMR`` over the directions, which share one map for each modality.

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
    >>> train = digits["train"]
    >>> model = dxm.BiLSCMR(n_components=8, max_iter=2).fit(train.features, train.labels)
    >>> model.transform(digits["test"].features["upper"][:3], "upper").shape
    (3, 8)
    """

    _name = "bilscmr"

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
        views, [maps] = self._solve(data, [list(permutations(self.modalities_, 2))])
        self._projections_ = {m: view.then(maps[m]) for m, view in views.items()}

    def _embed(self, rows: Matrix, modality: str, target: str | None) -> Embedding:
        return Embedding(self._projections_[modality](rows))
