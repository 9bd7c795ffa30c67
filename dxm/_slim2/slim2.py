"""Supervised coupled dictionary learning with group structures."""

from typing import Any, ClassVar

import numpy as np

from dxm._data import parameters as rules
from dxm._estimator.training_set import TrainingSet
from dxm._slim2 import compression
from dxm._slim2.base import CoupledDictionaries
from dxm._slim2.shards import ClassShard
from dxm._slim2.training import State, Training
from dxm._store.store import Folder

_AS_PUBLISHED = {"class_weight": None, "preprocess": "unit"}


class SliM2(CoupledDictionaries):
    """Supervised coupled dictionary learning with group structures (Zhuang et al.).

    Each modality gets a dictionary, of which each class uses some atoms, and a linear map from its
    codes to the other modalities'. A query is coded, mapped and rebuilt in the target's features,
    and items are ranked by their cosine with that.

    Parameters
    ----------
    n_atoms
        K, the size of each dictionary.
    penalty
        Eq. 4's λ, on the length of each atom's coefficients within a class. May differ by modality.
    class_weight
        ``"sqrt"`` multiplies λ by the root of each class's size; None is the paper's.
    coupling
        β, on the misfit of mapped codes.
    mapping_penalty
        γ, on the size of the maps.
    max_iter, tol
        Training stops after so many rounds, or when one lowers Eq. 4 by less than this fraction.
    query_penalty
        The l1 penalty on a query's code (Eq. 10 and 11). May differ by modality.
    target_penalty
        The l1 penalty on the target's code in Eq. 11, as a fraction of the value that would zero
        it. May differ by modality.
    query_iter
        Rounds of Eq. 11 and 12; 0 is Eq. 10 alone.
    space
        The features in which items are ranked. ``"target"`` is the paper's. With a modality's
        name, the others' rows are mapped into its features, as queries and as items. ``"auto"``
        takes the one with the best MAP on held-out training rows, at the cost of a second fit.
    preprocess
        ``"auto"``, ``"root"``, ``"standard"``, ``"centre"``, ``"unit"`` or ``"none"``. May differ
        by modality.
    compress
        Replace a class that has more rows than features by fewer rows with the same solution.
    random_state
        Seeds the first atoms, and those that replace unused ones.

    Attributes
    ----------
    dictionaries_
        For each modality, atoms × features.
    mappings_
        For each modality, W: mapped codes are ``codes @ mappings_[m]``.
    objective_
        Eq. 4 after each round.
    space_
        ``"target"`` or a modality's name: what was asked for, or what ``"auto"`` chose.
    atom_usage_
        For each modality, classes × atoms: the root mean square of the coefficients.

    Examples
    --------
    >>> import dxm
    >>> train, test = digits["train"], digits["test"]
    >>> model = dxm.SliM2(n_atoms=16, max_iter=3).fit(train.features, train.labels)
    >>> model.atom_usage_["upper"].shape
    (10, 16)
    >>> queries, items = test.features["upper"][:3], test.features["lower"][:5]
    >>> model.similarity(queries, items, "upper", "lower").shape
    (3, 5)
    """

    _name = "slim2"
    _rules: ClassVar = CoupledDictionaries._rules | {
        "penalty": rules.per_modality(rules.NON_NEGATIVE),
        "class_weight": rules.one_of("sqrt", None),
        "compress": rules.BOOLEAN,
    }
    grid: ClassVar = {"penalty": [0.1, 0.15, 0.2], "coupling": [0.1, 0.3, 1.0]}
    presets: ClassVar = {
        "wikipedia": _AS_PUBLISHED
        | {
            "n_atoms": 200,
            "penalty": {"image": 0.1, "text": 0.01},
            "coupling": 1.0,
            "mapping_penalty": 0.1,
        },
        "nuswide": _AS_PUBLISHED
        | {"n_atoms": 128, "penalty": 0.01, "coupling": 0.01, "mapping_penalty": 1.0},
    }

    def __init__(
        self,
        *,
        n_atoms: int = 128,
        penalty: float | dict[str, float] = 0.15,
        class_weight: str | None = "sqrt",
        coupling: float = 0.1,
        mapping_penalty: float = 1.0,
        max_iter: int = 15,
        tol: float = 1e-3,
        query_penalty: float | dict[str, float] = 0.02,
        target_penalty: float | dict[str, float] = 0.02,
        query_iter: int = 1,
        space: str = "target",
        preprocess: str | dict[str, str] = "auto",
        compress: bool = True,
        random_state: int | None = 0,
    ) -> None:
        self.n_atoms = n_atoms
        self.penalty = penalty
        self.class_weight = class_weight
        self.coupling = coupling
        self.mapping_penalty = mapping_penalty
        self.max_iter = max_iter
        self.tol = tol
        self.query_penalty = query_penalty
        self.target_penalty = target_penalty
        self.query_iter = query_iter
        self.space = space
        self.preprocess = preprocess
        self.compress = compress
        self.random_state = random_state

    def estimate_memory(self, data: TrainingSet) -> int:
        sizes = compression.shard_bytes(data, self.compress)
        held = sizes.sum() if sizes.sum() <= compression.CACHE_BYTES else 0
        largest = max(sizes[group].sum() for group in compression.group_classes(sizes))
        return super().estimate_memory(data) + int(held + 6 * largest)

    def _shards(self, data: TrainingSet, folder: Folder) -> list[ClassShard]:
        sizes = data.labels.sizes
        weights = np.sqrt(sizes) if self.class_weight else np.ones(len(sizes))
        return compression.class_shards(data, self._scalings_, weights, self.compress, folder)

    def _train(self, data: TrainingSet, workspace: Folder) -> tuple[Training, State]:
        training, state = super()._train(data, workspace)
        sizes = data.labels.sizes
        present = sizes > 0
        self.atom_usage_ = {m: np.zeros((len(sizes), self.n_atoms)) for m in self.modalities_}
        for modality, usage in self.atom_usage_.items():
            usage[present] = state.lengths[modality] / np.sqrt(sizes[present, None])
        return training, state

    def describe_fit(self) -> dict[str, Any]:
        return super().describe_fit() | {"atom_usage": self.atom_usage_}
