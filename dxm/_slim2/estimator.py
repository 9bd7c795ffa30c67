"""SliM2 and SCDL as estimators: their parameters, their fit, and the vectors they rank by."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import permutations
from typing import Any, ClassVar

import numpy as np

from dxm._data import parameters as rules
from dxm._data.groups import DistinctRows
from dxm._data.matrices import Matrix, divide_rows, in_blocks, row_lengths, unit_rows
from dxm._errors import InputError
from dxm._estimator import supports
from dxm._estimator.hooks import Embedding, Match, Reasons
from dxm._estimator.terms import Term
from dxm._estimator.training_set import TrainingSet, read_by_modality
from dxm._methods.base import BuiltIn, parameter, with_parameters
from dxm._methods.scaling import PREPROCESS, in_words
from dxm._metrics.evaluator import Evaluator
from dxm._metrics.grid import COARSE
from dxm._runtime.rows import Slice, block_rows
from dxm._runtime.tasks import release, run_task
from dxm._slim2 import compression, spaces, tasks
from dxm._slim2.algorithm import (
    Retrieval,
    State,
    Weights,
    initial_state,
    item_vectors,
    mappings_for_queries,
)
from dxm._slim2.spaces import AtomExplainer
from dxm._slim2.tasks import START_ROWS, START_VALUES, ClassShard, Rounds, RowShard, Shard
from dxm._store.store import Folder

HELD_OUT_ROWS = 1000
FEWEST_HELD_OUT_ROWS = 4
HELD_OUT_PARTS = 5
FAINTEST_DIRECTION = 1e-4  # of the atoms' span; fainter ones would magnify rounding
TRIAL_ROWS = 1 << 14  # so that choosing a space adds little to a large fit
SLIGHT_PENALTY = 0.05  # on a row, as a share of β. The defaults have 1.5.
REFITTED = (
    "Fitted once more, on the codes that queries get. This is not in the paper, whose features "
    "outnumber its atoms."
)


@with_parameters
class CoupledDictionaries(BuiltIn):
    """What SliM2 and SCDL share. They differ in how rows are sharded, and so in the penalty."""

    symmetric = False
    uses_workspace = True

    n_atoms: int = parameter(128, rules.COUNT)
    coupling: float = parameter(0.1, rules.POSITIVE)
    mapping_penalty: float = parameter(1.0, rules.POSITIVE)
    max_iter: int = parameter(15, rules.COUNT)
    tol: float = parameter(0.001, rules.NON_NEGATIVE)
    query_penalty: float | dict[str, float] = parameter(0.02, rules.per_modality(rules.POSITIVE))
    target_penalty: float | dict[str, float] = parameter(
        0.02, rules.per_modality(rules.NON_NEGATIVE)
    )
    query_iter: int = parameter(1, rules.COUNT_OR_ZERO)
    space: str = parameter("target", spaces.SPACE)
    preprocess: str | dict[str, str] = parameter("auto", PREPROCESS)
    random_state: int | None = parameter(0, rules.SEED)

    def _shards(self, data: TrainingSet, folder: Folder) -> Sequence[Shard]:
        """The training rows in parts, for each of which a task solves Eq. 6."""
        raise NotImplementedError

    def estimate_memory(self, data: TrainingSet) -> int:
        width = sum(data.widths.values())
        start = 6 * min(min(len(data), START_ROWS) * width, START_VALUES)
        codes = min(len(data), START_ROWS) + len(data.all_labels.classes)
        of_atom = 12 * (width + 4 * self.n_atoms) + 10 * codes
        return super().estimate_memory(data) + 8 * (start + self.n_atoms * of_atom)

    def _preprocessing(self) -> str:
        return in_words(self._scalings_)

    def _check_modalities(self, modalities: list[str]) -> None:
        super()._check_modalities(modalities)
        known = [spaces.TARGET, spaces.AUTO, *modalities]
        if self.space not in known:
            raise InputError(f"space must be one of {', '.join(known)}, not {self.space!r}.")

    def _fit(self, data: TrainingSet, workspace: Folder) -> None:
        self._train(data, workspace)
        self._space_scores_: dict[str, float] = {}
        self.space_ = self.space
        if self.space == spaces.AUTO:
            self._choose_space(data, workspace / "scratch" / "trial")

    def _choose_space(self, data: TrainingSet, folder: Folder) -> None:
        """By a second model's ranking of rows that it never saw. It resumes from ``folder``."""
        n_held = max(len(data) // HELD_OUT_PARTS, FEWEST_HELD_OUT_ROWS)
        held = data.held_out(min(n_held, HELD_OUT_ROWS), self._seed_)
        rest = data.where(~held.used).sample(TRIAL_ROWS, self._seed_)
        try:
            trial = self._begin_another(rest, folder)
        except InputError:  # the remaining rows are too few, or all alike
            self._note("There are too few training rows to choose a space, so it is the target's.")
            self.space_ = spaces.TARGET
            return
        trial._train(rest, folder)
        release(folder)
        rows = DistinctRows.of(held.labels, held.groups)
        scores = run_task("choose-space", _score_spaces, trial, rows, *held.slices())
        self._space_scores_ = scores
        self.space_ = max(scores, key=scores.__getitem__)  # a tie goes to the paper's

    def _space_in_use(self) -> str:
        """Training ignores ``space``, so like the query's penalties it may be set afterwards."""
        return self.space_ if self.space == spaces.AUTO else self.space

    def _train(self, data: TrainingSet, workspace: Folder) -> State:
        """Algorithm 1, from the last checkpoint in ``workspace`` if there is one."""
        self._scalings_ = self._fit_scalings(data)
        folder = workspace / "scratch"
        penalties = {m: self._setting("penalty", m) for m in self.modalities_}
        weights = Weights(penalties, self.coupling, self.mapping_penalty)
        rounds = Rounds(self._shards(data, folder), weights, folder)
        state = rounds.resume()
        if state is None:
            learn = partial(initial_state, n_atoms=self.n_atoms, seed=self._seed_)
            state = tasks.on_sample("start-dictionaries", learn, data, self._scalings_, self._seed_)
            rounds.checkpoint(state, self.max_iter)
        state = rounds.run(state, self.max_iter, self.tol)
        self.dictionaries_ = state.dictionaries
        self.mappings_ = state.mappings
        self.objective_ = np.array(state.objective)
        self.n_iter_ = len(state.objective)
        for m, count in state.atoms_in_use.items():
            if not count:
                self._note(f"Every code of {m} is zero, so nothing was learned. Lower penalty.")
        if state.uncertified:
            self._note(f"{state.uncertified} updates of the last round were not certified.")
        return state

    def _embed(self, rows: Matrix, modality: str, target: str | None) -> Embedding:
        """The inner product of a query and an item is their cosine in the space's features."""
        rows = in_blocks(self._scalings_[modality], rows)
        space = self._space_in_use()
        if space != spaces.TARGET:
            return self._in_space(rows, modality, space)
        if target is None:
            return Embedding(item_vectors(rows, self.dictionaries_[modality]))
        return self._mapped_codes(rows, modality, target)

    def _in_space(self, rows: np.ndarray, modality: str, space: str) -> Embedding:
        """Scaled rows as unit vectors in the features of the modality ``space``."""
        atoms = self.dictionaries_[space]
        if modality == space:
            return Embedding(spaces.shortened(unit_rows(rows), atoms), 0, supports.empty(len(rows)))
        codes, flags, _ = self._mapped_codes(rows, modality, space)
        return Embedding(codes @ spaces.shortened(atoms, atoms), flags, supports.of_codes(codes))

    def _mapped_codes(self, rows: np.ndarray, modality: str, target: str) -> Embedding:
        """Codes over the target's atoms, scaled so that Eq. 12's rows have unit length."""
        atoms = self.dictionaries_
        retrieval = Retrieval(
            atoms[modality],
            atoms[target],
            self.mappings_[modality],
            self.coupling,
            self._setting("query_penalty", modality),
            self._setting("target_penalty", target),
        )
        codes, flags = retrieval.codes(rows, self.query_iter)
        return Embedding(divide_rows(codes, row_lengths(retrieval.rebuilt(codes))), flags)

    def term_within(self, modality: str) -> Term | None:
        """The cosine of two rows, as far as the atoms can express them."""
        if self._space_in_use() != spaces.TARGET:
            return None
        left, lengths, _ = np.linalg.svd(self.dictionaries_[modality], full_matrices=False)
        kept = lengths > FAINTEST_DIRECTION * lengths[0]
        to_features = left[:, kept] / lengths[kept]

        def directions(correlations: np.ndarray) -> np.ndarray:
            return unit_rows(correlations @ to_features)

        return Term(directions, directions)

    def make_explainer(self) -> Callable[[Match], Reasons]:
        usage = getattr(self, "atom_usage_", {})  # which only a supervised method has
        return AtomExplainer(self.dictionaries_, self._space_in_use(), usage, self.classes_)

    def describe_fit(self) -> dict[str, Any]:
        facts = {"objective": self.objective_.tolist(), "space": self._space_in_use()}
        if self._space_scores_:
            listed = (f"{space} {score:.3f}" for space, score in self._space_scores_.items())
            facts["held_out_score_by_space"] = ", ".join(listed)
        return super().describe_fit() | facts


def _score_spaces(
    model: CoupledDictionaries, held: DistinctRows, *slices: Slice
) -> dict[str, float]:
    """A task: for each space, the mean of the held-out rows' metrics over all directions."""
    rows = {m: in_blocks(model._scalings_[m], x) for m, x in read_by_modality(*slices).items()}
    metrics = spaces.BY_CLASS if model.supervised else spaces.BY_PAIR
    evaluator = Evaluator(metrics, held)
    figures: dict[str, list[Any]] = {space: [] for space in (spaces.TARGET, *rows)}
    for space in rows:
        vectors = {m: model._in_space(rows[m], m, space).vectors for m in rows}
        for source, target in permutations(rows, 2):
            table = evaluator(vectors[source] @ vectors[target].T, COARSE, held)
            figures[space].append(np.nanmean(table[:, : len(metrics)]))
            if space == target:
                figures[spaces.TARGET].append(figures[space][-1])
    return {space: float(np.mean(values)) for space, values in figures.items()}


@with_parameters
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
        The l1 penalty on the target's code in Eq. 11, as a fraction of 2β·max|α_q·W|, which
        would zero the code if the coupling alone decided it. May differ by modality.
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
        For each modality, W: mapped codes are ``codes @ mappings_[m]``. With more atoms than
        features and a slight penalty, it is fitted once more after training, on queries' codes.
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
    grid: ClassVar = {"penalty": [0.1, 0.15, 0.2], "coupling": [0.1, 0.3, 1.0]}
    presets: ClassVar = {
        "wikipedia": {
            "n_atoms": 200,
            "penalty": {"image": 0.1, "text": 0.01},
            "class_weight": None,
            "coupling": 1.0,
            "mapping_penalty": 0.1,
        },
        "nuswide": {
            "n_atoms": 128,
            "penalty": 0.01,
            "class_weight": None,
            "coupling": 0.01,
            "mapping_penalty": 1.0,
        },
    }

    penalty: float | dict[str, float] = parameter(0.15, rules.per_modality(rules.NON_NEGATIVE))
    class_weight: str | None = parameter("sqrt", rules.one_of("sqrt", None))
    compress: bool = parameter(True, rules.BOOLEAN)

    def estimate_memory(self, data: TrainingSet) -> int:
        for_shards = compression.memory(data, self.compress, self.n_atoms)
        return super().estimate_memory(data) + for_shards

    def _shards(self, data: TrainingSet, folder: Folder) -> list[ClassShard]:
        sizes = data.labels.sizes
        weights = np.sqrt(sizes) if self.class_weight else np.ones(len(sizes))
        shards = compression.class_shards(data, weights, self.compress, self.n_atoms, folder)
        compression.write_shards(shards, data, self._scalings_, self.compress, folder / "spans")
        return shards

    def _train(self, data: TrainingSet, workspace: Folder) -> State:
        state = super()._train(data, workspace)
        sizes = data.labels.sizes
        present = sizes > 0
        self.atom_usage_ = {m: np.zeros((len(sizes), self.n_atoms)) for m in self.modalities_}
        for modality, usage in self.atom_usage_.items():
            usage[present] = state.lengths[modality] / np.sqrt(sizes[present, None])
        self._is_refitted_ = self._codes_can_copy_pairs(data)
        if self._is_refitted_:
            self._refit_mappings(data)
        return state

    def _codes_can_copy_pairs(self, data: TrainingSet) -> bool:
        """Whether a modality has atoms to spare, and too slight a penalty to keep them idle.

        On a class of n rows, the ℓ₁/ℓ₂ norm weighs on each row as an ℓ₁ norm would with λ/√n.
        """
        sizes = data.labels.sizes
        divisor = 1.0 if self.class_weight else np.sqrt(sizes[sizes > 0].mean())
        return any(
            width < self.n_atoms
            and self._setting("penalty", m) / divisor < SLIGHT_PENALTY * self.coupling
            for m, width in data.widths.items()
        )

    def _refit_mappings(self, data: TrainingSet) -> None:
        refit = partial(
            mappings_for_queries,
            dictionaries=self.dictionaries_,
            query_penalties={m: self._setting("query_penalty", m) for m in self.modalities_},
        )
        self.mappings_ = tasks.on_sample(
            "refit-mappings", refit, data, self._scalings_, self._seed_
        )

    def describe_fit(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"atom_usage": self.atom_usage_}
        if self._is_refitted_:
            facts["mappings"] = REFITTED
        return super().describe_fit() | facts


@with_parameters
class SCDL(CoupledDictionaries):
    """Semi-coupled dictionary learning (Wang et al.): SliM2 without labels.

    The objective is SliM2's with a plain l1 penalty on every coefficient in place of the groups.
    Parameters and attributes are those of ``SliM2``, less the ones about classes.
    ``space="auto"`` goes by how high the held-out rows' own pairs rank.
    """

    _name = "scdl"
    supervised = False
    grid: ClassVar = {"penalty": [0.03, 0.1, 0.2], "coupling": [0.1, 0.3, 1.0]}

    penalty: float | dict[str, float] = parameter(0.03, rules.per_modality(rules.POSITIVE))

    def _shards(self, data: TrainingSet, folder: Folder) -> list[RowShard]:
        step = block_rows(4 * len(data.used), sum(data.widths.values()))
        return [RowShard(slices, self._scalings_) for _, *slices in data.blocks(step=step)]
