"""SRSM as an estimator: its parameters, its fit, and the training rows that explain a hit."""

from typing import Any, ClassVar

import numpy as np

from dxm._data import parameters as rules
from dxm._data.matrices import Matrix
from dxm._estimator import supports
from dxm._estimator.hooks import Embedding, Match, Reasons, Side
from dxm._estimator.training_set import TrainingSet
from dxm._methods.base import parameter, resident_memory, with_parameters
from dxm._methods.pairs.space import Points
from dxm._runtime.cluster import affordable
from dxm._srsm import algorithm, tasks
from dxm._srsm.by_class import DISTANCE, PAIR_WEIGHT, SHOWN, ByClass
from dxm._srsm.dictionary import DictionarySize, LabelledAtoms, dictionary_memory, solver_memory
from dxm._store.store import Folder
from dxm._store.trees import resolve

EPSILON = rules.per_modality(rules.NON_NEGATIVE | rules.NONE)


class OverTrainingRows(ByClass):
    """What both forms of SRSM share: their atoms are training rows, so those explain a hit."""

    _training_ids_: np.ndarray | None
    #: The bytes with which a worker can apply the model, if it streams the dictionaries.
    _least_memory_: int

    def _labelled_atoms(self, modality: str) -> LabelledAtoms:
        raise NotImplementedError

    def _dictionary_sizes(self, data: TrainingSet) -> list[DictionarySize]:
        raise NotImplementedError

    def _coding_memory(self, data: TrainingSet) -> int:
        """Bytes for coding a block of rows, apart from the dictionaries."""
        return max(solver_memory(len(data), width) for width in data.widths.values())

    def _memory(self, data: TrainingSet) -> tuple[int, int]:
        """The bytes that a worker needs to hold the dictionaries, and those to stream them."""
        held, streamed = dictionary_memory(self._dictionary_sizes(data))
        fitting = super().estimate_memory(data)
        coding = resident_memory(data) + self._coding_memory(data)
        to_hold = held + max(fitting, coding)
        return to_hold, min(to_hold, max(fitting, streamed + coding))

    def estimate_memory(self, data: TrainingSet) -> int:
        return affordable(*self._memory(data))

    def _build_dictionaries(
        self, data: TrainingSet, atom_maps: dict[str, tasks.AtomMap], workspace: Folder
    ) -> tasks.Dictionaries:
        to_hold, self._least_memory_ = self._memory(data)
        return tasks.build_dictionaries(data, atom_maps, workspace, to_hold)

    def _begin_fit(self, data: TrainingSet, workspace: Folder) -> None:
        super()._begin_fit(data, workspace)
        self._training_ids_ = None  # those of an earlier fit are outdated

    def name_training_rows(self, ids: np.ndarray) -> None:
        if len(self.classes_):
            self._training_ids_ = ids

    def _reasons(self, match: Match) -> Reasons:
        reasons = super()._reasons(match)
        if not len(self.classes_):
            return reasons
        shared = {one["label"] for one in reasons.get("classes", ())}
        items = []
        for name, side in (("query", match.query), ("hit", match.hit)):
            items += [{"side": name} | item for item in self._strongest_items(side, shared)]
        return reasons | {"training_items": items}

    def _strongest_items(self, side: Side, shared: set[str]) -> list[dict[str, Any]]:
        """The training items with the largest coefficients: of the shared classes, if any is."""
        dictionary = self._labelled_atoms(side.modality)
        items: list[dict[str, Any]] = [
            self._training_item(dictionary, atom) | {"weight": weight}
            for atom, weight in side.atoms.items()
            if weight > 0
        ]
        of_shared = [item for item in items if shared.intersection(item["labels"])]
        return (of_shared or items)[:SHOWN]

    def _training_item(self, dictionary: LabelledAtoms, atom: int) -> dict[str, Any]:
        ids, shares = self._training_ids_, dictionary.shares
        row = None if dictionary.rows is None else int(dictionary.rows[atom])
        columns = shares.indices[shares.indptr[atom] : shares.indptr[atom + 1]]
        return {
            "id": None if ids is None or row is None else str(ids[row]),
            "row": row,
            "labels": [str(name) for name in self.classes_[columns]],
        }


@with_parameters
class SRSM(OverTrainingRows):
    """Sparse representation based semantic matching (Xu, Zhai, Wang, Zhang and Li).

    A row is coded over all training rows of its modality, both of unit length. Each class's part
    of the code leaves a residual r, and softmax(1/r) describes the row (Algorithms 1 and 2).

    Parameters
    ----------
    penalty
        λ in ½‖Ax − y‖² + λ‖x‖₁. A value, or one for each modality.
    epsilon
        Overrides ``penalty``: least ‖x‖₁ with ‖Ax − y‖ ≤ ε (Eq. 8; 0 gives Eq. 6).
    winner
        Algorithm 2's last step. ``"raise"`` sets the largest entry to 1, ``"only"`` also zeroes
        the others, and ``"softmax"`` changes nothing.
    distance
        ``"cc"`` (centred correlation), ``"nc"`` (cosine), ``"l1"``, ``"l2"``, ``"kl"``, or
        ``"dot"`` (the inner product).
    pair_weight
        As in ``KernelSRSM``.
    random_state
        Seeds the rows that are held out for ``pair_weight`` and ``predict_proba``.

    Examples
    --------
    >>> import dxm
    >>> train, test = digits["train"], digits["test"]
    >>> model = dxm.SRSM().fit(train.features, train.labels)
    >>> queries = test.features["upper"][:3]
    >>> model.transform(queries, "upper").shape  # a score for each class
    (3, 10)
    >>> model.similarity(queries, test.features["lower"][:5], "upper", "lower").shape
    (3, 5)
    """

    _name = "srsm"
    uses_workspace = True
    grid: ClassVar = {"penalty": [0.03, 0.1, 0.3], "winner": ["raise", "only", "softmax"]}

    penalty: float | dict[str, float] = parameter(0.1, rules.per_modality(rules.POSITIVE))
    epsilon: float | dict[str, float | None] | None = parameter(None, EPSILON)
    winner: str = parameter("raise", rules.one_of("raise", "only", "softmax"))
    distance: str = parameter("cc", DISTANCE)
    pair_weight: float | str = parameter(0.0, PAIR_WEIGHT)
    random_state: int | None = parameter(0, rules.SEED)

    def _dictionary_sizes(self, data: TrainingSet) -> list[DictionarySize]:
        values = data.row_values
        return [DictionarySize(len(data), values[m], values[m] < w) for m, w in data.widths.items()]

    def scalings_of(self, modality: str) -> set[str]:
        return {"unit", "auto"} if self.pair_weight else {"unit"}

    def _preprocessing(self) -> str:
        return "Rows are scaled to unit length, and identical training rows are merged."

    def _fit_classes(self, data: TrainingSet, workspace: Folder) -> tasks.Dictionaries:
        atom_maps = {m: tasks.AtomMap(profile) for m, profile in self._profiles_.items()}
        dictionaries = self._build_dictionaries(data, atom_maps, workspace)
        self._atoms_ = {m: dictionary.tree for m, dictionary in dictionaries.items()}
        return dictionaries

    def _fit_for_calibration(
        self, data: TrainingSet, held: TrainingSet, workspace: Folder
    ) -> Points:
        """Nothing is learnt, so a row that is coded without its own atoms needs no second fit."""
        own_atoms = {
            m: dictionary.own_atoms(held.having(m), data.having(m))
            for m, dictionary in self._fit_classes(data, workspace).items()
            if len(held.having(m))
        }
        return self._held_out_scores("calibrate", "_evidence", held, own_atoms)

    def _class_scores(self, rows: Matrix, modality: str) -> Embedding:
        coded = self._residuals(rows, modality)
        return coded._replace(vectors=algorithm.semantic_vectors(coded.vectors, self.winner))

    def _evidence(
        self, rows: Matrix, modality: str, excluded: np.ndarray | None = None
    ) -> Embedding:
        coded = self._residuals(rows, modality, excluded)
        return coded._replace(vectors=1 - coded.vectors)

    def _labelled_atoms(self, modality: str) -> LabelledAtoms:
        return resolve(self._atoms_[modality])

    def _residuals(
        self, rows: Matrix, modality: str, excluded: np.ndarray | None = None
    ) -> Embedding:
        atoms = self._labelled_atoms(modality)
        penalty = self._setting("penalty", modality)
        epsilon = self._setting("epsilon", modality)
        residuals, codes, flags = algorithm.classify(
            rows, atoms.dictionary, atoms.shares, penalty, epsilon, excluded
        )
        return Embedding(residuals, flags, supports.of_codes(codes))
