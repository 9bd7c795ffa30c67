"""The papers' parts as scikit-learn estimators, each over one matrix of samples."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import dask
import numpy as np
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from dxm._data import parameters as rules
from dxm._data.matrices import (
    Matrix,
    as_features,
    distinct_rows,
    divide_rows,
    in_layout,
    row_digests,
)
from dxm._errors import InputError, warn
from dxm._estimator import flags
from dxm._methods.sparse_code import as_atoms, problem_of
from dxm._runtime import in_task
from dxm._solvers.lasso import small
from dxm._solvers.lasso.active_set import Problem
from dxm._solvers.lasso.screening import Dictionary
from dxm._solvers.minibatch_learning import learn
from dxm._srsm import algorithm

CHECKS: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
BELOW_ONE = rules.Rule("a number from 0 to below 1", lambda x: rules.FRACTION.accepts(x) and x < 1)


class _OverRows(BaseEstimator):
    """An estimator that treats each row alone, and so each block of a Dask array."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _apply(self, function: Callable[[Matrix], np.ndarray], X: Any, width: int) -> Any:
        """``function`` of the checked rows, (n_samples, width). It is lazy if ``X`` is."""
        on_block = partial(_on_block, in_task.build(), function, width)
        if not dask.is_dask_collection(X):
            return on_block(validate_data(self, X, reset=False, **CHECKS))
        X = _with_whole_rows(self, X, reset=False)
        # Delayed, the dictionary is one node of the graph, which goes to each worker once.
        shared = dask.delayed(on_block, pure=False, traverse=False)
        return X.map_blocks(
            _call_with, shared, chunks=(X.chunks[0], (width,)), meta=np.empty((0, 0))
        )


def _with_whole_rows(estimator: BaseEstimator, X: Any, reset: bool) -> Any:
    """A Dask array or data frame as an array in blocks of rows. Nothing is computed."""
    is_frame = hasattr(X, "to_dask_array")
    array = X.to_dask_array() if is_frame else X
    if array.ndim != 2 or np.isnan(array.shape[1]):
        raise InputError(
            f"X must have a sample in each row and a known number of columns, but its shape is "
            f"{array.shape}. Use reshape, or compute_chunk_sizes."
        )
    # Of a sample's stand-in, scikit-learn notes or checks the number and the names of the features.
    stand_in = X._meta_nonempty if is_frame else np.empty((1, array.shape[1]))
    validate_data(estimator, stand_in, reset=reset, skip_check_array=True)
    return array.rechunk({1: -1})


def _call_with(block: Matrix, function: Callable[[Matrix], np.ndarray]) -> np.ndarray:
    return function(block)


def _on_block(
    build: str, function: Callable[[Matrix], np.ndarray], width: int, block: Any
) -> np.ndarray:
    if not block.shape[0]:
        return np.empty((0, width))
    return in_task.call(build, function, as_features(block, "X"))


class _Coder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _OverRows):
    """A transformer from rows to their codes over some atoms."""

    def _atoms(self) -> Matrix:
        check_is_fitted(self, "components_")
        return self.components_

    def _problem(self) -> Problem:
        raise NotImplementedError

    @property
    def _n_features_out(self) -> int:
        return int(self._atoms().shape[0])

    def transform(self, X: Any) -> Any:
        """The codes, of shape (n_samples, n_atoms): a dense array, which is lazy if ``X`` is."""
        atoms = self._atoms()
        if not hasattr(self, "n_features_in_") or self.n_features_in_ != atoms.shape[1]:
            _require_width(atoms.shape[1], (X if hasattr(X, "shape") else np.asarray(X)).shape[-1])
        coding = partial(_codes, Dictionary(atoms), self._problem())
        return self._apply(coding, X, atoms.shape[0])

    def inverse_transform(self, X: Any) -> Any:
        """The rows that these codes rebuild."""
        atoms = self._atoms()
        if dask.is_dask_collection(X):
            return X @ in_layout(atoms, as_sparse=False)
        return check_array(X, **CHECKS) @ atoms


def _codes(dictionary: Dictionary, problem: Problem, rows: Matrix) -> np.ndarray:
    solution = small.solve(rows, dictionary, problem)
    flags.warn_of(flags.flags_of(solution), "codes")
    return solution.codes.toarray()


def _require_width(of_atoms: int, of_samples: int) -> None:
    if of_atoms != of_samples:
        raise InputError(f"X has {of_samples} features, but atoms have {of_atoms}. Both are rows.")


class SparseCoder(_Coder):
    """Code each sample y as x, with xD close to y. It is ``sparse_code`` as a transformer.

    Parameters
    ----------
    dictionary
        D, of shape (n_atoms, n_features), dense or sparse. With it, ``fit`` learns nothing and may
        be left out. None takes the rows that ``fit`` is given, as SRSM does.
    penalty
        Minimise ½‖y − xD‖² + penalty·‖x‖₁ + ½·ridge·‖x‖². Nothing is normalised.
    epsilon
        Overrides ``penalty``: minimise ‖x‖₁ subject to ‖y − xD‖ ≤ epsilon.
    positive
        Keep x ≥ 0.
    ridge
        Only without ``epsilon``.

    Attributes
    ----------
    components_
        The atoms.

    Examples
    --------
    >>> import dxm
    >>> coder = dxm.SparseCoder([[1.0, 0.0], [0.0, 1.0], [0.6, 0.8]], penalty=0.5)
    >>> coder.transform([[3.0, 4.0]]).round(2)
    array([[0. , 0. , 4.5]])
    """

    def __init__(
        self,
        dictionary: Any = None,
        penalty: float | None = 0.1,
        *,
        epsilon: float | None = None,
        positive: bool = False,
        ridge: float = 0.0,
    ) -> None:
        self.dictionary = dictionary
        self.penalty = penalty
        self.epsilon = epsilon
        self.positive = positive
        self.ridge = ridge

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = self.dictionary is None
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters and the width of ``X``. With no dictionary, keep its rows."""
        self._problem()
        if self.dictionary is None:
            rows = validate_data(self, _computed(X), copy=True, **CHECKS)
            self.components_ = as_features(rows, "X")
            return self
        if dask.is_dask_collection(X):
            _with_whole_rows(self, X, reset=True)
        else:
            validate_data(self, X, **CHECKS)
        atoms = self._atoms()
        _require_width(atoms.shape[1], self.n_features_in_)
        self.components_ = atoms
        return self

    def _atoms(self) -> Matrix:
        if self.dictionary is None:
            return super()._atoms()
        return as_atoms(_computed(self.dictionary))

    def _problem(self) -> Problem:
        penalty = self.penalty if self.epsilon is None else None
        return problem_of(penalty, self.epsilon, self.ridge, self.positive)


def _computed(values: Any) -> Any:
    return values.compute() if dask.is_dask_collection(values) else values


class DictionaryLearning(_Coder):
    """Learn atoms D of unit length that minimise the mean of ½‖y − xD‖² + penalty·‖x‖₁.

    That is Eq. 1 and 2 of the SliM2 paper. Each step codes a batch of rows, and moves the atoms
    by SliM2's dictionary step. ``transform`` gives the certified codes of ``sparse_code``.

    Parameters
    ----------
    n_atoms
        The size of the dictionary.
    penalty
        As scikit-learn's ``alpha``. Nothing is normalised, so it goes with the rows' lengths.
    positive
        Keep the codes x ≥ 0.
    max_iter
        The number of steps, all of which are taken. More lower the objective further.
    batch_size
        The rows of a step.
    random_state
        Seeds the first atoms and the batches.

    Attributes
    ----------
    components_
        D, of shape (n_atoms, n_features).
    objective_
        The objective on each step's batch, before that step.

    Examples
    --------
    >>> import dxm
    >>> rows = digits["train"].features["upper"][:]
    >>> learner = dxm.DictionaryLearning(n_atoms=16, penalty=5.0).fit(rows)
    >>> learner.components_.shape, learner.transform(rows[:3]).shape
    ((16, 32), (3, 16))
    """

    def __init__(
        self,
        n_atoms: int = 128,
        penalty: float = 0.1,
        *,
        positive: bool = False,
        max_iter: int = 250,
        batch_size: int = 512,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_atoms = n_atoms
        self.penalty = penalty
        self.positive = positive
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the atoms. Of a Dask array, only the rows of the batches are gathered."""
        for name in ("n_atoms", "max_iter", "batch_size"):
            rules.COUNT.check(name, getattr(self, name))
        problem = self._problem()
        rng = np.random.default_rng(check_random_state(self.random_state).randint(1 << 31))
        if dask.is_dask_collection(X):
            X = _with_whole_rows(self, X, reset=True)
            X = X.compute_chunk_sizes() if np.isnan(X.shape[0]) else X
        else:
            X = validate_data(self, X, **CHECKS)
        n_drawn = min(X.shape[0], max(self.max_iter * self.batch_size, self.n_atoms))
        if n_drawn < X.shape[0]:
            X = X[np.sort(rng.choice(X.shape[0], n_drawn, replace=False))]
        rows = as_features(check_array(_computed(X), **CHECKS), "X")
        shape = (self.max_iter, min(self.batch_size, n_drawn))
        batches = np.resize(rng.permutation(n_drawn), shape)
        with in_task.single_threaded():
            learned = learn(rows, self.n_atoms, problem.penalty, problem.positive, batches, rng)
        if not learned.n_used:
            warn("Every code is zero, so nothing was learned. Lower penalty, or scale the rows up.")
        self.components_ = learned.atoms
        self.objective_ = learned.objective
        self.n_iter_ = self.max_iter
        return self

    def _problem(self) -> Problem:
        rules.POSITIVE.check("penalty", self.penalty)
        return problem_of(self.penalty, None, 0.0, self.positive)


class SparseRepresentationClassifier(ClassifierMixin, _OverRows):
    """Sparse representation based classification: Algorithm 1 of the SRSM paper.

    A row is coded over all training rows, both of unit length. It gets the class whose part of the
    code leaves the least residual (Eq. 9).

    Parameters
    ----------
    penalty
        λ in ½‖Ax − y‖² + λ‖x‖₁. It must be below 1, at which every code is zero.
    epsilon
        Overrides ``penalty``: least ‖x‖₁ with ‖Ax − y‖ ≤ ε (Eq. 8; 0 gives Eq. 6).

    Examples
    --------
    >>> import dxm
    >>> train, test = digits["train"], digits["test"]
    >>> model = dxm.SparseRepresentationClassifier().fit(train.features["upper"], train.labels)
    >>> model.score(test.features["upper"], test.labels) > 0.8
    True
    """

    def __init__(self, penalty: float = 0.1, *, epsilon: float | None = None) -> None:
        self.penalty = penalty
        self.epsilon = epsilon

    def fit(self, X: Any, y: Any) -> Self:
        """Keep the rows as atoms. A Dask array is gathered, since each code needs all of them."""
        self._check_params()
        X, y = validate_data(self, _computed(X), _computed(y), **CHECKS)
        check_classification_targets(y)
        self.classes_, columns = np.unique(y, return_inverse=True)
        rows = algorithm.normalised(in_layout(as_features(X, "X"), sparse.issparse(X)))
        # Identical rows are one atom, which counts for each class by its share of them.
        first, atom_of_row = distinct_rows(row_digests(rows))
        copies = sparse.csr_array((np.ones(len(y)), (atom_of_row, columns)))
        self._dictionary = Dictionary(rows[first])
        self._shares = divide_rows(copies, copies.sum(axis=1))
        return self

    def decision_function(self, X: Any) -> Any:
        """Each class's residual, negated. With two classes, the first's less the second's."""
        residuals = self._residuals(X)
        return residuals[:, 0] - residuals[:, 1] if len(self.classes_) == 2 else -residuals

    def predict(self, X: Any) -> Any:
        """The class with the least residual. The result is lazy if ``X`` is."""
        columns = self._residuals(X).argmin(axis=1)
        if dask.is_dask_collection(columns):
            return columns.map_blocks(self.classes_.take, meta=self.classes_[:0])
        return self.classes_[columns]

    def _check_params(self) -> None:
        if self.epsilon is None:
            rules.PROPER_FRACTION.check("penalty", self.penalty)
        else:
            BELOW_ONE.check("epsilon", self.epsilon)

    def _residuals(self, X: Any) -> Any:
        check_is_fitted(self)
        self._check_params()
        function = partial(_residuals, self._dictionary, self._shares, self.penalty, self.epsilon)
        return self._apply(function, X, len(self.classes_))


def _residuals(
    dictionary: Dictionary,
    shares: sparse.csr_array,
    penalty: float,
    epsilon: float | None,
    rows: Matrix,
) -> np.ndarray:
    rows = in_layout(rows, sparse.issparse(rows))
    residuals, _, marks = algorithm.classify(rows, dictionary, shares, penalty, epsilon)
    flags.warn_of(marks, "codes")
    return residuals
