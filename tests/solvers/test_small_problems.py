"""The NumPy path for small problems gives the kernels' answers, without them."""

import numpy as np
import pytest
from helpers import unit
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.linear_model import LassoLars

from dxm._solvers import lasso
from dxm._solvers.lasso import class_residuals, small, working_set
from dxm._solvers.lasso.screening import Dictionary


@pytest.mark.parametrize("penalty", [1e-3, 0.1, 2.0])
@pytest.mark.parametrize(("n_atoms", "width"), [(1, 1), (5, 20), (300, 4), (400, 32)])
def test_codes_are_those_of_scikit_learn(n_atoms, width, penalty, monkeypatch):
    monkeypatch.delattr(working_set, "solve")
    rng = np.random.default_rng(width)
    atoms = rng.normal(size=(n_atoms, width)) * rng.uniform(0.1, 1, size=(n_atoms, 1))
    samples = np.vstack([unit(rng.normal(size=(4, width))), np.zeros(width), atoms[0]])
    solution = small.solve(samples, Dictionary(atoms), lasso.penalised(penalty))
    assert not solution.uncertified.any()
    for sample, code in zip(samples, solution.codes.toarray(), strict=True):
        peer = LassoLars(penalty / width, fit_intercept=False).fit(atoms.T, sample)
        np.testing.assert_allclose(code, peer.coef_, atol=1e-7)


def test_an_excluded_atom_is_as_good_as_absent(monkeypatch):
    monkeypatch.delattr(working_set, "solve")
    atoms = unit(np.random.default_rng(0).normal(size=(50, 12)))
    excluded = np.array([[0, 7], [1, -1], [-1, -1]])
    solution = small.solve(atoms[:3], Dictionary(atoms), lasso.penalised(0.05), excluded)
    for sample, barred, code in zip(atoms, excluded, solution.codes.toarray(), strict=False):
        others = atoms * ~np.isin(np.arange(50), barred)[:, None]
        peer = LassoLars(0.05 / 12, fit_intercept=False).fit(others.T, sample)
        np.testing.assert_allclose(code, peer.coef_, atol=1e-7)


def test_digits_get_the_kernels_codes_and_residuals():
    pixels, digits = load_digits(return_X_y=True)
    rows = unit(pixels[:, :32]).astype(np.float32)
    samples, dictionary = rows[:100], Dictionary(rows[100:])
    shares = sparse.csr_array(np.eye(10)[digits[100:]])
    assert small._is_small(dictionary, samples)
    codes = small.solve(samples, dictionary, lasso.penalised(0.1)).codes
    compiled = lasso.solve(samples, dictionary, lasso.penalised(0.1)).codes
    np.testing.assert_allclose(codes.toarray(), compiled.toarray(), atol=1e-9)
    np.testing.assert_allclose(
        small.class_residuals(samples, dictionary, codes, shares),
        class_residuals.class_residuals(samples, dictionary, codes, shares),
        rtol=1e-12,
    )


@pytest.mark.parametrize("seed", range(4))
def test_among_equal_solutions_the_kernels_choose(seed):
    rng = np.random.default_rng(seed)
    atoms = unit((rng.random((60, 6)) < 0.4).astype(float))  # many copies, and many ties
    samples = unit(rng.integers(3, size=(40, 6)).astype(float))
    arguments = samples, Dictionary(atoms), lasso.penalised(0.05)
    solution = small.solve(*arguments)
    assert not solution.uncertified.any()
    compiled = lasso.solve(*arguments)
    np.testing.assert_allclose(solution.codes.toarray(), compiled.codes.toarray(), atol=1e-9)
