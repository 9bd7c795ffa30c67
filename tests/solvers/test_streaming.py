"""A dictionary that is read a shard at a time gives the codes of one in memory, to the last bit."""

import numpy as np
import pytest
from helpers import unit
from scipy import sparse

from dxm._solvers import lasso
from dxm._solvers.lasso import streaming, working_set
from dxm._solvers.lasso.class_residuals import class_residuals
from dxm._solvers.lasso.screening import Dictionary
from dxm._solvers.simd import fixed_point

PROBLEMS = {
    "penalty": lasso.penalised(0.05),
    "ridge": lasso.penalised(0.02, 0.5, positive=True),
    "epsilon": lasso.constrained(0.1),
    "exact": lasso.constrained(0.0),
}


class Watched:
    """Rows that remember the longest stretch that was read."""

    def __init__(self, rows):
        self.rows, self.shape, self.dtype, self.longest = rows, rows.shape, rows.dtype, 0

    def __getitem__(self, stretch):
        part = self.rows[stretch].copy()
        self.longest = max(self.longest, part.shape[0])
        return part


def embeddings(n_rows, seed):
    return unit(np.random.default_rng(seed).normal(size=(n_rows, 24))).astype(np.float32)


def tags(n_rows, seed):
    """Few tags, so that many codes are equally good."""
    rows = np.random.default_rng(seed).random((n_rows, 24)) < 0.1
    return sparse.csr_array(unit(rows + np.eye(24)[np.arange(n_rows) % 24]).astype(np.float32))


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(streaming, "SHARD_VALUES", 1)
    monkeypatch.setattr(streaming, "POOL_BYTES", 200_000)
    monkeypatch.setattr(working_set, "WARM_UP_ATOMS", 100)


def assert_same(found, expected):
    assert not expected.uncertified.any()
    assert (found.codes != expected.codes).nnz == 0
    assert found.uncertified.tolist() == expected.uncertified.tolist()
    assert found.out_of_reach.tolist() == expected.out_of_reach.tolist()


@pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)
@pytest.mark.parametrize("make", [embeddings, tags])
def test_codes_and_residuals(make, problem):
    atoms, samples = make(3500, 0), make(40, 1)
    stored = Watched(atoms)
    whole, streamed = Dictionary(atoms), streaming.StreamedDictionary(stored, 24)
    expected = lasso.solve(samples, whole, problem)
    assert_same(lasso.solve(samples, streamed, problem), expected)

    shares = sparse.csr_array(np.eye(3)[np.arange(3500) % 3])
    residuals = [class_residuals(samples, one, expected.codes, shares) for one in (streamed, whole)]
    np.testing.assert_array_equal(*residuals)
    assert stored.longest == 1024


@pytest.mark.parametrize("has_integers", [True, False])
@pytest.mark.parametrize("neighbours", [None, 20])
@pytest.mark.parametrize("make", [embeddings, tags])
def test_rows_that_are_coded_without_themselves(make, neighbours, has_integers, monkeypatch):
    if not has_integers:
        monkeypatch.setattr(fixed_point, "HAS_BYTES", False)
        monkeypatch.setattr(fixed_point, "HAS_WORDS", False)
    atoms = make(3500, 0)
    own = np.arange(0, 3500, 70)
    options = {"excluded": np.column_stack([own, own * 0 - 1]), "neighbours": neighbours}
    problem = lasso.penalised(0.03, 1.0)
    found = lasso.solve(atoms[own], streaming.StreamedDictionary(atoms, 24), problem, **options)
    assert_same(found, lasso.solve(atoms[own], Dictionary(atoms), problem, **options))
    assert not found.codes[np.arange(len(own)), own].any()


def test_samples_that_need_no_atom():
    streamed = streaming.StreamedDictionary(embeddings(1500, 0), 24)
    solution = lasso.solve(np.full((3, 24), 1e-3), streamed, lasso.penalised(0.1))
    assert solution.codes.nnz == 0
    assert not solution.uncertified.any()
