"""The estimator. Its model is plain arrays, and it encodes rows without PyTorch."""

import math
import warnings
from functools import partial
from importlib.util import find_spec
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_array, check_is_fitted

from dxm import DxmWarning, InputError, Method

from . import inputs, stopping

if TYPE_CHECKING:
    from .network import Network

MOST_VALUES = 1 << 26  # a larger training set is sampled
BLOCK_ROWS = 1024
BLOCK_VALUES = 1 << 23
TORCH_BYTES = 256 << 20


class DSCMR(Method):
    """Deep supervised cross-modal retrieval (Zhen et al.): a small network for each modality.

    It minimises J₁ + λ·J₂ + η·J₃: the error of a shared classifier, a logistic loss on the cosines
    of classmates and of others, and the distance within each pair. Held-out training rows settle
    the number of rounds, and all rows are then trained on for that many. Items are ranked by
    cosine. Fitting needs PyTorch, which ``pip install ".[deep]"`` adds; a fitted model doesn't.

    Parameters
    ----------
    hidden
        The ReLU units of each modality.
    n_components
        Dimensions of the shared space.
    discrimination
        λ, the weight of J₂.
    invariance
        η, the weight of J₃.
    learning_rate
        Adam's rate.
    max_iter
        The most rounds. A round is a pass over the rows, but 10 to 100 batches of up to 100 rows.
    patience
        The search ends after this many rounds without a better held-out MAP.
    random_state
        Seeds the weights, the batches and the choice of rows.

    Examples
    --------
    >>> import dxm
    >>> train = digits["train"]
    >>> model = dxm.DSCMR(n_components=16, max_iter=2).fit(train.features, train.labels)
    >>> model.transform(digits["test"].features["upper"][:3], "upper").shape
    (3, 16)
    """

    _name = "dscmr"
    supervised = True
    symmetric = True
    thread_safe = True
    grid: ClassVar = {"discrimination": [0.001, 1.0, 10.0], "invariance": [0.01, 0.1, 1.0]}
    presets: ClassVar = {
        "paper": {
            "hidden": 2048,
            "n_components": 1024,
            "discrimination": 0.001,
            "invariance": 0.1,
            "learning_rate": 0.0001,
            "max_iter": 500,
            "patience": 500,
        }
    }

    def __init__(
        self,
        *,
        hidden: int = 512,
        n_components: int = 128,
        discrimination: float = 0.001,
        invariance: float = 0.1,
        learning_rate: float = 0.001,
        max_iter: int = 100,
        patience: int = 10,
        random_state: int | None = 0,
    ) -> None:
        self.hidden = hidden
        self.n_components = n_components
        self.discrimination = discrimination
        self.invariance = invariance
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.patience = patience
        self.random_state = random_state

    def check_params(self) -> None:
        for name in ("hidden", "n_components", "max_iter", "patience"):
            _require_number(name, getattr(self, name), Integral, least=1)
        for name in ("discrimination", "invariance", "learning_rate"):
            _require_number(name, getattr(self, name), Real, least=0)
        if not 0 < self.learning_rate <= 1:
            raise InputError(
                f"learning_rate must be above 0 and at most 1, not {self.learning_rate!r}."
            )
        if self.random_state is not None:
            _require_number("random_state", self.random_state, Integral, least=0)

    def select_rows(self, data: Any) -> Any:
        if find_spec("torch") is None:
            raise InputError("Fitting dscmr needs torch, as in dxm[deep]. Run: pip install torch")
        if len(data.widths) < 2:
            raise InputError("dscmr needs two or more modalities, but there is one.")
        if len(data.labelled()) < 2:
            raise InputError("dscmr needs two or more training rows with labels.")
        return data.labelled()

    def scalings_of(self, modality: str) -> set[str]:
        return {"standard"}

    def estimate_memory(self, data: Any) -> int:
        n_inputs = sum(min(width, inputs.MOST_FEATURES) for width in data.widths.values())
        rows = min(len(data) * n_inputs, MOST_VALUES)
        weights = self.hidden * (n_inputs + self.n_components)
        width = sum(data.widths.values())
        block = min(len(data) * width, BLOCK_VALUES)
        labels = len(data) * len(data.all_labels.classes)
        return TORCH_BYTES + 4 * (3 * rows + 10 * weights + 8 * block + 4 * labels)

    def fit_blocks(self, data: Any) -> None:
        from . import network

        self.notes_: list[str] = []
        seed = int(np.random.default_rng(self.random_state).integers(1 << 62))
        rows, labels, groups = self._training_rows(data, seed)
        settings = network.Settings(
            self.hidden,
            self.n_components,
            self.discrimination,
            self.invariance,
            self.learning_rate,
            seed,
        )
        with network.one_thread():
            self._choose_rounds(network.Network(rows, labels, settings), labels, groups, seed)
            final = network.Network(rows, labels, settings)
            everything = np.arange(len(labels))
            self.objective_ = [_train_round(final, everything) for _ in range(self.n_iter_)]
        self.layers_, self.shared_layer_ = final.arrays()
        for note in self.notes_:
            warnings.warn(note, DxmWarning, stacklevel=2)

    def _training_rows(self, data: Any, seed: int) -> tuple[inputs.Arrays, np.ndarray, np.ndarray]:
        """The inputs, labels and groups of as many rows as are kept in memory."""
        self.widths_ = data.widths
        n_inputs = sum(min(width, inputs.MOST_FEATURES) for width in self.widths_.values())
        sample = data.sample(MOST_VALUES // n_inputs, seed)
        statistics = list(sample.map_blocks(inputs.block_statistics))
        self.scalings_: dict[str, Any] = {}
        for modality in self.widths_:
            scaling = inputs.fit_scaling(block[modality] for block in statistics)
            if scaling is None:
                raise InputError(f"Every training row of {modality} is the same.")
            if scaling["left_out"]:
                self.notes_.append(
                    f"dscmr uses the {inputs.MOST_FEATURES} features of {modality} that vary most, "
                    f"and leaves out {scaling['left_out']}."
                )
            self.scalings_[modality] = scaling

        blocks = list(sample.map_blocks(partial(inputs.scaled_block, self.scalings_)))
        rows = {m: np.vstack([features[m] for features, _ in blocks]) for m in self.widths_}
        labels = np.vstack([marks for _, marks in blocks])
        labels = labels[:, labels.any(axis=0)]
        if labels.shape[1] < 2:
            raise InputError("dscmr needs training rows of two or more classes.")
        self.n_samples_ = len(labels)
        return rows, labels, sample.groups

    def _choose_rounds(
        self, trial: "Network", labels: np.ndarray, groups: np.ndarray, seed: int
    ) -> None:
        kept, held = stopping.hold_out(groups, seed)
        self.held_out_map_: list[float] = []
        if not stopping.can_judge(labels[held]):
            self.n_iter_ = self.max_iter
            self.notes_.append(
                "Too few groups or classes could be held out to say when dscmr should stop, so "
                f"it trained for max_iter={self.max_iter} rounds."
            )
            return
        for done in range(1, self.max_iter + 1):
            _train_round(trial, kept)
            self.held_out_map_.append(stopping.held_out_map(trial, held, labels))
            self.n_iter_ = int(np.argmax(self.held_out_map_)) + 1
            if done - self.n_iter_ >= self.patience:
                break

    def describe_fit(self) -> dict[str, Any]:
        facts = {
            "samples": self.n_samples_,
            "notes": self.notes_,
            "objective": self.objective_,
            "preprocessing": "Square roots of non-negative modalities; then centred, features "
            "with large spreads evened out, and rows scaled to one length.",
        }
        if self.held_out_map_:
            best = max(self.held_out_map_)
            facts["stopping"] = f"Round {self.n_iter_} had the best held-out MAP, {best:.3f}."
        return facts

    def transform(self, rows: Any, modality: str, target: str | None = None) -> np.ndarray:
        """Encode ``rows`` as points of unit length in the shared space."""
        check_is_fitted(self, "layers_")
        rows = self._checked(rows, modality)
        own_weights, own_biases = self.layers_[modality]
        weights, biases = self.shared_layer_
        points = np.empty((rows.shape[0], len(biases)))
        step = max(min(BLOCK_ROWS, BLOCK_VALUES // rows.shape[1]), 1)
        for start in range(0, len(points), step):
            block = rows[start : start + step]
            block = block if isinstance(block, np.ndarray) else block.toarray()
            values = inputs.scaled(block, self.scalings_[modality])
            hidden = np.maximum(values @ own_weights.T + own_biases, 0)
            points[start : start + step] = hidden @ weights.T + biases
        return inputs.unit(points)

    def _checked(self, rows: Any, modality: str) -> Any:
        if modality not in self.widths_:
            known = ", ".join(self.widths_)
            raise InputError(f"The model has no modality {modality!r}. It has: {known}.")
        try:
            rows = check_array(rows, accept_sparse="csr", ensure_min_samples=0)
        except ValueError as error:
            raise InputError(f"These {modality} rows can't be used: {error}") from None
        if rows.shape[1] != self.widths_[modality]:
            raise InputError(
                f"These {modality} rows have {rows.shape[1]} features, but the model was fitted "
                f"on {self.widths_[modality]}."
            )
        return rows


def _train_round(network: "Network", chosen: np.ndarray) -> float:
    value = network.train_round(chosen)
    if not math.isfinite(value):
        raise InputError("dscmr's loss overflowed. Try smaller weights, or a lower learning_rate.")
    return value


def _require_number(name: str, value: Any, kind: type, least: int) -> None:
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    if not (is_number and least <= value < math.inf):
        words = "a whole number" if kind is Integral else "a number"
        raise InputError(f"{name} must be {words} of {least} or more, not {value!r}.")
