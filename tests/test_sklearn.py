"""The papers' parts as scikit-learn estimators."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import toy, unit
from scipy import sparse
from sklearn.linear_model import LogisticRegression, lars_path
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils.estimator_checks import check_estimator

import dxm
from dxm._solvers.greedy_descent import Descent, rough_sums

FEATURES, LABELS = toy(150)
ROWS = unit(FEATURES["image"] - FEATURES["image"].mean(axis=0))
TRAIN, TEST = ROWS[:90], ROWS[90:]


def lasso(row, atoms, penalty):
    """By scikit-learn's LARS."""
    alpha = penalty / len(row)
    return lars_path(atoms.T, row, method="lasso", alpha_min=alpha)[2][:, -1]


def objective(rows, atoms, penalty):
    codes = np.array([lasso(row, atoms, penalty) for row in rows])
    return (np.square(rows - codes @ atoms).sum() / 2 + penalty * abs(codes).sum()) / len(rows)


def small_learner(**params):
    return dxm.DictionaryLearning(**({"n_atoms": 6, "max_iter": 5} | params))


@pytest.mark.filterwarnings("ignore::dxm.DxmWarning", "ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [dxm.SparseCoder(), small_learner(), dxm.SparseRepresentationClassifier()],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learns_own_checks(estimator):
    assert len(check_estimator(estimator)) > 40


def test_a_given_dictionary_needs_no_fit_and_gives_the_lasso():
    coder = dxm.SparseCoder(TRAIN, 0.2)
    codes = coder.transform(TEST)
    assert codes == pytest.approx(np.array([lasso(row, TRAIN, 0.2) for row in TEST]), abs=1e-8)
    assert coder.inverse_transform(codes) == pytest.approx(codes @ TRAIN)
    assert dxm.SparseCoder(penalty=0.2).fit(TRAIN).transform(TEST) == pytest.approx(codes)
    assert coder.fit(TEST).set_params(dictionary=TRAIN[:5]).transform(TEST).shape == (60, 5)


@pytest.mark.parametrize(
    "options", [{"epsilon": 0.3}, {"penalty": 0.1, "positive": True, "ridge": 0.5}]
)
def test_the_coder_has_the_forms_of_sparse_code(options):
    codes = dxm.SparseCoder(TRAIN, **options).transform(sparse.csr_matrix(TEST))
    assert codes == pytest.approx(dxm.sparse_code(TEST, TRAIN, **options).toarray(), abs=1e-8)


def test_the_classifier_is_algorithm_1():
    model = dxm.SparseRepresentationClassifier().fit(3 * TRAIN, LABELS[:90])
    codes = np.array([lasso(row, TRAIN, 0.1) for row in TEST])
    parts = [(codes * (LABELS[:90] == name)) @ TRAIN for name in model.classes_]
    residuals = np.linalg.norm(TEST - np.array(parts), axis=2).T
    assert model.decision_function(TEST) == pytest.approx(-residuals, abs=1e-5)
    assert model.predict(TEST).tolist() == model.classes_[residuals.argmin(axis=1)].tolist()


def test_copies_in_several_classes_share_their_coefficient():
    model = dxm.SparseRepresentationClassifier(0.2).fit([[1, 0], [2, 0], [3, 0]], [0, 1, 1])
    assert model.decision_function([[5, 0]]) == pytest.approx([(1 - 0.8 / 3) - (1 - 1.6 / 3)])


@pytest.mark.parametrize("positive", [False, True])
def test_rough_codes_approach_the_lasso(positive):
    atoms = unit(np.random.default_rng(0).normal(size=(21, 12)))
    descent = Descent(*np.float32([-np.inf if positive else -0.2, 0.2, 1e-5]), 1000)
    sums, mean = rough_sums(TEST.astype(np.float32), atoms.astype(np.float32), descent)
    exact = dxm.sparse_code(TEST, atoms, penalty=0.2, positive=positive).toarray()
    assert sums.gram == pytest.approx(exact.T @ exact, abs=1e-3)
    assert sums.products == pytest.approx(exact.T @ TEST, abs=1e-3)
    total = np.square(TEST - exact @ atoms).sum() / 2 + 0.2 * abs(exact).sum()
    assert mean == pytest.approx(total / len(TEST), rel=1e-5)


@pytest.mark.parametrize(("scale", "as_given"), [(1.0, np.asarray), (1e25, sparse.csr_array)])
def test_learning_finds_planted_atoms(scale, as_given):
    rng = np.random.default_rng(0)
    planted = unit(rng.normal(size=(24, 16)))
    codes = rng.normal(size=(3000, 24)) * (rng.random((3000, 24)) < 0.1)
    rows = codes @ planted
    learner = dxm.DictionaryLearning(32, 0.1 * scale).fit(as_given(scale * rows))
    atoms = learner.components_
    assert np.linalg.norm(atoms, axis=1) == pytest.approx(1)
    assert abs(planted @ atoms.T).max(axis=1).min() > 0.95
    reached = objective(rows[:200], atoms, 0.1)
    assert reached < objective(rows[:200], planted, 0.1)
    assert learner.objective_[-1] / scale**2 == pytest.approx(reached, rel=0.15)


def test_a_penalty_that_zeroes_every_code_is_not_passed_over():
    with pytest.warns(dxm.DxmWarning, match="nothing was learned"):
        small_learner(penalty=5.0).fit(TRAIN)
    with pytest.raises(dxm.InputError, match="penalty must be a number between 0 and 1"):
        dxm.SparseRepresentationClassifier(1.0).fit(TRAIN, LABELS[:90])
    model = dxm.SparseRepresentationClassifier().fit(np.eye(3)[:2], [0, 1])
    with pytest.warns(dxm.DxmWarning, match="1 of 1 codes are zero"):
        model.predict([[0.0, 0.0, 1.0]])


@pytest.mark.parametrize(
    ("steps", "grid"),
    [
        ([dxm.SparseCoder(TRAIN), LogisticRegression()], "sparsecoder__penalty"),
        ([small_learner(), LogisticRegression()], "dictionarylearning__penalty"),
        ([dxm.SparseRepresentationClassifier()], "sparserepresentationclassifier__penalty"),
    ],
)
def test_a_search_over_a_pipeline(steps, grid):
    search = GridSearchCV(make_pipeline(Normalizer(), *steps), {grid: [0.05, 0.2]}, cv=2)
    search.set_params(error_score="raise").fit(TRAIN, LABELS[:90])
    assert search.score(TEST, LABELS[90:]) > 0.7


def calls():
    classifier = dxm.SparseRepresentationClassifier().fit(TRAIN, LABELS[:90])
    binary = dxm.SparseRepresentationClassifier().fit(TRAIN, LABELS[:90] == "cat")
    transforms = [dxm.SparseCoder(TRAIN).transform, small_learner().fit(TRAIN).transform]
    return [*transforms, classifier.predict, classifier.decision_function, binary.decision_function]


def never(*_, **__):
    raise AssertionError("something was computed")


def test_dask_arrays_stay_lazy_and_give_the_result_in_memory(client):
    rows = da.from_array(TEST, chunks=((25, 0, 35), 5))
    for call in calls():
        with dask.config.set(scheduler=never):
            whole, some = call(rows), call(rows[rows[:, 0] > 0])
        expected = call(TEST)
        assert (whole.shape, whole.dtype) == (expected.shape, expected.dtype)
        assert whole.compute() == pytest.approx(expected, abs=1e-10)
        assert some.compute() == pytest.approx(expected[TEST[:, 0] > 0], abs=1e-10)


def test_a_fit_on_dask_collections_is_the_fit_in_memory():
    rows, labels = da.from_array(TRAIN, chunks=(40, 5)), da.from_array(LABELS[:90], chunks=30)
    learner = small_learner(batch_size=10)
    assert np.array_equal(learner.fit(rows).components_, learner.fit(TRAIN).components_)
    model = dxm.SparseRepresentationClassifier()
    assert np.array_equal(
        model.fit(rows, labels).predict(TEST), model.fit(TRAIN, LABELS[:90]).predict(TEST)
    )
    frame = pd.DataFrame(TRAIN).add_prefix("x")
    lazy = dd.from_pandas(frame, npartitions=2)
    codes = learner.fit(lazy).transform(lazy).compute()
    assert codes == pytest.approx(learner.fit(frame).transform(frame))
    with pytest.raises(ValueError, match="feature names should match"):
        learner.transform(lazy[list(frame)[::-1]])


def test_bad_rows_in_a_dask_array_are_refused():
    coder = dxm.SparseCoder(TRAIN)
    with pytest.raises(dxm.InputError, match="X has 5 features, but atoms have 12"):
        coder.transform(da.zeros((4, 5)))
    with pytest.raises(dxm.InputError, match="X holds NaN"):
        coder.transform(da.full((4, 12), np.nan)).compute()


def test_warming_rehearses_the_learners_kernel(monkeypatch):
    steps = []
    for slow in ("_run_on_twin", "_rank_and_search"):
        monkeypatch.setattr(f"dxm._jobs.warm.{slow}", lambda *given: None)
    monkeypatch.setattr(
        "dxm._solvers.minibatch_learning.rough_sums", lambda *x: steps.append(x) or rough_sums(*x)
    )
    assert "dictionary" in dxm.warm()
    assert len(steps) == 1
