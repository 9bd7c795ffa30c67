import cvxpy as cp
import dask.array as da
import numba
import numpy as np
import pytest
from helpers import unit
from scipy import sparse
from scipy.optimize import linprog

import dxm
from dxm._solvers.lasso import packing, pricing, screening, small, working_set, workspace
from dxm._solvers.lasso.screening import Dictionary, Precision
from dxm._solvers.simd import fixed_point
from dxm._solvers.simd.operations import padded

pytestmark = pytest.mark.filterwarnings("error::dxm.DxmWarning")
FORMS = [
    {"penalty": 0.1},
    {"penalty": 0.003},
    {"penalty": 0.05, "ridge": 0.3},
    {"penalty": 0.0, "ridge": 0.3},
    {"penalty": 0.05, "positive": True},
    {"penalty": 0.02, "ridge": 0.1, "positive": True},
    {"epsilon": 0.05},
    {"epsilon": 0.2, "positive": True},
    {"epsilon": 0.0},
    {"epsilon": 0.0, "positive": True},
]


@pytest.fixture(autouse=True)
def kernels_only(monkeypatch):
    """Many of these problems are small enough for the NumPy path, which has its own tests."""
    monkeypatch.setattr(small, "MOST_ROWS", -1)


def objective(y, atoms, x, penalty=None, epsilon=None, ridge=0.0, positive=False):
    assert not positive or x.min() >= 0
    misfit = np.linalg.norm(y - x @ atoms)
    if epsilon is None:
        return misfit**2 / 2 + penalty * np.abs(x).sum() + ridge * x @ x / 2
    assert misfit <= epsilon * (1 + 1e-6) + 1e-8 * np.linalg.norm(y)
    return np.abs(x).sum()


def optimum(y, atoms, penalty=None, epsilon=None, ridge=0.0, positive=False):
    """From HiGHS or Clarabel."""
    if epsilon == 0:
        columns = atoms.T if positive else np.hstack([atoms.T, -atoms.T])
        return linprog(np.ones(columns.shape[1]), A_eq=columns, b_eq=y).fun
    x = cp.Variable(len(atoms), nonneg=positive)
    if epsilon is None:
        cost = (
            cp.sum_squares(y - x @ atoms) / 2
            + penalty * cp.norm1(x)
            + ridge * cp.sum_squares(x) / 2
        )
        problem = cp.Problem(cp.Minimize(cost))
    else:
        problem = cp.Problem(cp.Minimize(cp.norm1(x)), [cp.norm(y - x @ atoms) <= epsilon])
    return problem.solve(cp.CLARABEL, tol_gap_abs=1e-10)


def assert_optimal(samples, atoms, form, layout=np.asarray):
    codes = dxm.sparse_code(layout(samples), layout(atoms), **form)
    assert isinstance(codes, sparse.csr_array)
    for y, x in zip(samples, codes.toarray(), strict=True):
        assert objective(y, atoms, x, **form) == pytest.approx(
            optimum(y, atoms, **form), rel=1e-4, abs=1e-9
        )


def awkward_atoms(kind, rng):
    atoms = unit(rng.normal(size=(300, 12)))
    if kind == "duplicate":
        atoms = atoms[rng.integers(40, size=300)]
    elif kind == "zero":
        atoms[rng.random(300) < 0.5] = 0
    elif kind == "collinear":
        atoms = rng.normal(size=(300, 4)) @ atoms[:4] / 2
        atoms[:100] = atoms[100:200] * rng.choice([-2, -1, 0.5], size=(100, 1))
    elif kind == "nearly equal":
        atoms = atoms[rng.integers(30, size=300)] + 1e-7 * rng.normal(size=atoms.shape)
    elif kind == "badly scaled":
        atoms *= 10 ** rng.uniform(-3, 2, size=(300, 1))
    elif kind == "tags":
        atoms = unit((rng.random(atoms.shape) < 0.2).astype(float))
    return atoms


@pytest.fixture(params=["float32", "bytes", "words"])
def products(request, monkeypatch):
    """Each arithmetic, whatever the processor and the dictionary's size would choose.

    Fixed point brings the rough solver with it.
    """
    monkeypatch.setattr(fixed_point, "HAS_BYTES", request.param == "bytes")
    monkeypatch.setattr(fixed_point, "HAS_WORDS", request.param != "float32")
    monkeypatch.setattr(screening, "FIXED_POINT_ATOMS", 1)
    monkeypatch.setattr(pricing, "FEWEST_FEATURES", 1)


@pytest.mark.parametrize(
    ("layout", "products"),
    [(np.asarray, "float32"), (np.asarray, "bytes"), (sparse.csr_array, "float32")],
    indirect=["products"],
)
@pytest.mark.parametrize(
    "kind", ["duplicate", "zero", "collinear", "nearly equal", "badly scaled", "tags"]
)
def test_awkward_atoms_reach_the_optimum(kind, layout, products):
    rng = np.random.default_rng([len(kind), layout is np.asarray])
    for form in FORMS:
        atoms = awkward_atoms(kind, rng)
        mixtures = rng.random((2, 300)) * (rng.random((2, 300)) < [[0.02], [0.2]])
        assert_optimal(unit(mixtures @ atoms), atoms, form, layout)


@pytest.mark.parametrize("modality", ["image", "text"])
def test_real_rows_reach_the_optimum(wikipedia, modality, products):
    atoms = unit(np.asarray(wikipedia["train"].features[modality]))[:700]
    samples = unit(wikipedia["test"].features[modality][: len(FORMS)])
    for sample, form in zip(samples, FORMS, strict=True):
        if form.get("positive") and "epsilon" in form:
            sample = unit(np.array([sample @ atoms.T]) ** 40 @ atoms)[0]  # within the atoms' cone
        assert_optimal(sample[None], atoms, form)


@pytest.mark.parametrize("has_bytes", {False, fixed_point.HAS_BYTES})
@pytest.mark.parametrize(("n_atoms", "width"), [(70_000, 40), (3000, 300)])
def test_a_large_dictionary_meets_the_optimality_conditions(has_bytes, n_atoms, width, monkeypatch):
    monkeypatch.setattr(fixed_point, "HAS_BYTES", has_bytes)
    rng = np.random.default_rng(0)
    atoms = unit(rng.gamma(0.5, size=(n_atoms, width))).astype(np.float32)
    samples = unit(rng.gamma(0.5, size=(30, width)))
    codes = dxm.sparse_code(samples, atoms, penalty=0.02)
    correlations = (samples - codes @ atoms.astype(float)) @ atoms.T
    assert np.abs(correlations).max() <= 0.02 * (1 + 1e-4)
    np.testing.assert_allclose(correlations[codes.nonzero()], 0.02 * np.sign(codes.data), rtol=1e-6)


#: Where sums have 16 bits, a byte's range spans the length of half a run, and not one entry.
#: Rounding is then coarser: by the first factor at worst, and by the second for random rows.
COARSEST = np.sqrt(fixed_point.RUN_FEATURES / 2) if fixed_point.SUMS_IN_SHORTS else 1
COARSER = 2 if fixed_point.SUMS_IN_SHORTS else 1


def unpacked(packed, shape, dtype):
    """The rounded rows that packed bytes stand for."""
    n_rows, width = shape
    groups = packed.panels.swapaxes(1, 2).reshape(len(packed.steps), -1)
    integers = np.ascontiguousarray(groups).view(dtype)[:n_rows, :width].astype(float)
    return packed.lows[:n_rows, None] + packed.steps[:n_rows, None] * integers


@pytest.mark.parametrize("width", [2, 63, 64, 200])
def test_sums_of_bytes_hold_the_largest_products(width):
    """Each atom is also a row, so both have all their weight in the same features."""
    features = np.arange(width)
    shapes = [features % 4 < 2, features % 4 > 1, features % 2, features > 0, features < 2]
    atoms = unit(np.array([*shapes, *np.eye(width)[:3]]) + 1e-3)
    atoms = np.vstack([atoms, -atoms, atoms * (-1) ** features])
    n = len(atoms)
    lists = Dictionary(atoms).shortlist(
        atoms, np.zeros(n), np.full(n, n), positive=False, precision=Precision.BYTE
    )
    assert (lists.ids[:, :n] == np.arange(n)).all()
    values = lists.values[:, :n]
    np.testing.assert_allclose(values, np.abs(atoms @ atoms.T), atol=0.06 * COARSEST)

    single = atoms.astype(np.float32)
    packed = packing.pack_atoms(single, 8, 1.0)
    rounded = unpacked(packed, atoms.shape, np.int8 if fixed_point.LEAST_BYTE else np.uint8)
    rows = unpacked(packing._pack(single, 8, 1.0, are_atoms=False), atoms.shape, np.int8)
    errors = packed.errors[:n]
    assert (np.linalg.norm(atoms - rounded, axis=1) <= errors).all()
    np.testing.assert_allclose(values, np.abs(rows @ rounded.T) + errors, atol=1e-5)


@numba.njit
def estimated(*arguments):
    pricing.estimate(*arguments)


@pytest.mark.parametrize("width", [1, 64, 257])
def test_an_estimate_is_within_its_bound(width):
    rng = np.random.default_rng(width)
    atoms = (3 * unit(rng.normal(size=(101, width)) ** 3)).astype(np.float32)
    rows = pricing.ByteRows.of(packing.pack_atoms(atoms, 8, 3.0))
    ids = rng.permutation(101)[:99].astype(np.uint32)
    found, errors = padded((2, 99), float)
    work = workspace.new_workspace(99, 101, width, in_float32=True)
    for residual in [*atoms[:5], *rng.normal(size=(5, width)).astype(np.float32), 0 * atoms[0]]:
        estimated(rows, 3.0, ids, residual, work.byte_residual, work.byte_groups, found, errors)
        true = atoms[ids].astype(float) @ residual
        assert (np.abs(found[:99] - true) <= errors[:99]).all()
        assert errors.max() <= 0.2 * COARSER * np.linalg.norm(residual) + 1e-20


@pytest.mark.parametrize("precision", Precision)
@pytest.mark.parametrize(("n_rows", "n_atoms", "width"), [(1, 1, 1), (7, 65, 3), (50, 9001, 130)])
@pytest.mark.parametrize("positive", [False, True])
def test_no_unlisted_atom_exceeds_the_threshold(precision, n_rows, n_atoms, width, positive):
    rng = np.random.default_rng(width)
    atoms, rows = rng.normal(size=(n_atoms, width)), 5 * rng.normal(size=(n_rows, width))
    atoms[1::3] = np.abs(atoms[1::3]) ** 4  # a few large values make the rounding coarse
    atoms[2::7] = -2.0
    atoms = 3 * unit(atoms)
    rows[0] = atoms[0]  # the largest possible sum
    pulls = rows @ atoms.T if positive else np.abs(rows @ atoms.T)
    slack = 0.05 * 3 * np.linalg.norm(rows, axis=1).max()
    if precision == Precision.BYTE:
        slack *= COARSER
    dictionary = Dictionary(atoms)
    for limit in (1, 40):
        lists = dictionary.shortlist(
            rows, np.zeros(n_rows), np.full(n_rows, limit), positive=positive, precision=precision
        )
        for pull, ids, count, threshold in zip(
            pulls, lists.ids, lists.counts, lists.thresholds, strict=True
        ):
            assert np.delete(pull, ids[:count]).max(initial=0) <= threshold + 1e-12
            first_unwanted = np.sort(pull)[::-1][limit : limit + 1].max(initial=0)
            assert threshold <= first_unwanted + slack


@pytest.mark.parametrize("scale", [1e-25, 1e-6, 1e6, 1e25])
def test_units_do_not_matter(scale, products):
    rng = np.random.default_rng(0)
    atoms, samples = rng.normal(size=(400, 10)), rng.normal(size=(5, 10))
    for name, power in (("penalty", 2), ("epsilon", 1)):
        plain = dxm.sparse_code(samples, atoms, **{name: 0.1})
        scaled = dxm.sparse_code(samples * scale, atoms * scale, **{name: 0.1 * scale**power})
        np.testing.assert_allclose(scaled.toarray(), plain.toarray(), atol=1e-7)


@pytest.mark.parametrize("form", [{"penalty": 0.01}, {"epsilon": 0.1}])
def test_a_code_does_not_depend_on_its_block(form):
    rng = np.random.default_rng(0)
    atoms, samples = unit(rng.gamma(0.5, size=(1100, 30))), unit(rng.gamma(0.5, size=(20, 30)))
    together = dxm.sparse_code(samples, atoms, **form)
    apart = sparse.vstack([dxm.sparse_code(part, atoms, **form) for part in np.split(samples, 4)])
    np.testing.assert_allclose(apart.toarray(), together.toarray(), atol=1e-8)


def test_long_atoms_that_no_list_held_do_not_undo_the_progress():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1524, 200)) * 10 ** rng.uniform(-3, 1, size=(1524, 1)) / 200**0.5
    atoms, samples = rows[:1500], 5 * unit(rows[1500:])
    codes = dxm.sparse_code(samples, atoms, penalty=0.01, positive=True)
    assert ((samples - codes @ atoms) @ atoms.T).max() <= 0.01 * (1 + 1e-4)


def test_exact_fits_among_nearly_equal_atoms_are_certified(products):
    rng = np.random.default_rng(0)
    atoms = awkward_atoms("nearly equal", rng)
    samples = unit((rng.random((60, 300)) * (rng.random((60, 300)) < 0.03)) @ atoms)
    codes = dxm.sparse_code(samples, atoms, epsilon=0.0)
    np.testing.assert_allclose(codes @ atoms, samples, atol=1e-8)


def test_twin_atoms_share_one_coefficient():
    atoms, sample = np.array([[1.0, 0], [1, 0], [0, 1]]), np.array([[1.0, 0]])
    [code] = dxm.sparse_code(sample, atoms, penalty=0.1).toarray()
    assert code[:2].sum() == pytest.approx(0.9)
    assert objective(sample[0], atoms, code, penalty=0.1) == pytest.approx(0.095)


@pytest.mark.parametrize("form", [{"penalty": 0.1}, {"epsilon": 0.0}])
def test_zero_and_absent_samples(form):
    atoms = np.array([[0.0, 0], [1, 0]])
    assert dxm.sparse_code(np.zeros((1, 2)), atoms, **form).nnz == 0
    assert dxm.sparse_code(np.zeros((0, 2)), atoms, **form).shape == (0, 2)


def test_the_critical_penalty_gives_zero():
    atoms = np.random.default_rng(0).normal(size=(50, 6))
    critical = np.abs(atoms @ atoms[0]).max()
    assert dxm.sparse_code(atoms[:1], atoms, penalty=critical).nnz == 0
    assert dxm.sparse_code(atoms[:1], atoms, penalty=0.99 * critical).nnz == 1


@pytest.mark.parametrize("epsilon", [0.0, 0.01])
def test_an_unreachable_epsilon_gives_least_squares_and_is_counted(epsilon):
    rng = np.random.default_rng(0)
    atoms, samples = rng.normal(size=(8, 20)), rng.normal(size=(3, 20))
    with pytest.warns(dxm.DxmWarning, match="3 of 3 codes can't meet epsilon"):
        codes = dxm.sparse_code(samples, atoms, epsilon=epsilon)
    np.testing.assert_allclose(codes.toarray(), samples @ np.linalg.pinv(atoms), atol=1e-9)


def test_uncertified_codes_are_counted(monkeypatch):
    monkeypatch.setattr(working_set, "MAX_ROUNDS", 1)
    rng = np.random.default_rng(0)
    with pytest.warns(dxm.DxmWarning, match="4 of 4 codes could not be certified"):
        dxm.sparse_code(rng.normal(size=(4, 30)), rng.normal(size=(900, 30)), penalty=0.001)


def test_a_barred_atom_and_a_neighbourhood_are_smaller_dictionaries():
    atoms = unit(np.random.default_rng(0).normal(size=(200, 10)))
    form, sample = {"penalty": 0.03, "ridge": 0.5}, atoms[7:8]
    order = np.argsort(-np.abs(atoms @ sample[0]))
    for neighbours, excluded in [(None, [7, -1]), (20, [7]), (20, order[:3])]:
        code = working_set.solve(
            sample,
            Dictionary(atoms),
            working_set.penalised(**form),
            excluded=np.array([excluded]),
            neighbours=neighbours,
        )
        allowed = order[~np.isin(order, excluded)][:neighbours]
        assert set(code.codes.indices) <= set(allowed)
        assert not code.uncertified.any()
        reached = objective(sample[0], atoms, code.codes.toarray()[0], **form)
        assert reached == pytest.approx(optimum(sample[0], atoms[allowed], **form), rel=1e-6)


@pytest.mark.parametrize("blur", [1, 1e-3, 1e-6])
def test_neighbours_are_exact_however_close_the_atoms(blur):
    rng = np.random.default_rng(0)
    atoms = unit(1 + blur * rng.normal(size=(1500, 24)))
    samples = unit(1 + rng.normal(size=(9, 24)))
    problem = working_set.penalised(1e-3, ridge=100.0)  # so strong that every neighbour is used
    codes = working_set.solve(samples, Dictionary(atoms), problem, neighbours=20).codes
    nearest = np.argsort(-np.abs(samples @ atoms.T), axis=1)[:, :20]
    np.testing.assert_array_equal(codes.indices.reshape(9, 20), np.sort(nearest, axis=1))


def test_inputs_are_untouched_and_may_be_lazy(client, monkeypatch):
    monkeypatch.undo()  # the workers choose their solver as usual, so this process must too
    rng = np.random.default_rng(0)
    atoms, samples = rng.integers(5, size=(40, 6)), np.asfortranarray(rng.normal(size=(1100, 6)))
    atoms.flags.writeable = samples.flags.writeable = False
    with dxm.Cluster(workers=0):
        alone = dxm.sparse_code(samples, atoms, penalty=0.1)
    spread = dxm.sparse_code(da.from_array(samples, chunks=300), atoms, penalty=0.1)
    assert (alone != spread).nnz == 0


@pytest.mark.parametrize(
    ("samples", "form", "message"),
    [
        (np.eye(2), {}, "one of penalty and epsilon"),
        (np.eye(2), {"penalty": 1, "epsilon": 1}, "one of penalty and epsilon"),
        (np.eye(2), {"epsilon": 1, "ridge": 1}, "ridge goes with penalty"),
        (np.eye(2), {"penalty": -1}, "0 or more"),
        (np.eye(2), {"penalty": 0}, "epsilon=0"),
        (np.eye(3), {"penalty": 1}, "3 features"),
        (np.ones(2), {"penalty": 1}, "reshape"),
        ([[0, 1], [np.nan, 1]], {"penalty": 1}, "NaN at row 1, column 0"),
    ],
)
def test_wrong_calls(samples, form, message):
    with pytest.raises(dxm.InputError, match=message):
        dxm.sparse_code(samples, np.eye(2), **form)
