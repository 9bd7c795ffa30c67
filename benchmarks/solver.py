"""dxm.sparse_code beside its peers, one thread each, with objectives.

    python benchmarks/solver.py WIKIPEDIA_FOLDER [PROBLEM ...]

Each solver is warmed up, then timed in turns with the others; its best turn counts. A slow peer
codes only the first queries, and objectives are compared on those. SPAMS shares a Gram matrix among
its queries, so it gets them all wherever that matrix fits.
"""

import sys
import warnings
from pathlib import Path

import machine

# isort: split
import celer
import numpy as np
import scipy.io
import skglm
import spams
from scipy import sparse
from sklearn.linear_model import Lasso, LassoLars
from sklearn.preprocessing import normalize

import dxm
from dxm._io.synthetic.twin import N_CLASSES, Twin, draw_labels

TURNS, PEER_SECONDS, GRAM_ATOMS = 5, 2.0, 20_000


def with_spams(queries, atoms, columns, penalty=None, epsilon=None):
    mode = (
        {"lambda1": penalty, "mode": 2} if epsilon is None else {"lambda1": epsilon**2, "mode": 1}
    )
    return spams.lasso(np.asfortranarray(queries.T), D=columns, numThreads=1, **mode).T


def one_by_one(estimator, **options):
    def code(queries, atoms, columns, penalty):
        model = estimator(alpha=penalty / atoms.shape[1], fit_intercept=False, **options)
        return np.array([model.fit(columns, y).coef_.flatten() for y in queries])

    return code


SOLVERS = {
    "dxm": lambda queries, atoms, columns, **form: dxm.sparse_code(queries, atoms, **form),
    "SPAMS": with_spams,
    "celer": one_by_one(celer.Lasso),
    # skglm's tolerance is absolute, and by default it stops whole per cents above the optimum.
    "skglm, defaults": one_by_one(skglm.Lasso),
    "skglm, tol=1e-6": one_by_one(skglm.Lasso, tol=1e-6),
    "scikit-learn CD": one_by_one(Lasso, copy_X=False),
    "scikit-learn LARS": one_by_one(LassoLars, precompute=False, fit_path=False),
}


def objectives(queries, atoms, codes, penalty=None, epsilon=None):
    codes = sparse.csr_array(codes)
    norms, misfits = abs(codes).sum(axis=1), np.linalg.norm(queries - codes @ atoms, axis=1)
    if epsilon is None:
        return misfits**2 / 2 + penalty * norms
    return np.where(misfits <= epsilon * 1.001, norms, np.inf)


def product_seconds(queries, atoms):
    """One float32 product of all queries with the dictionary, in tiles that stay in cache."""
    queries, atoms = queries.astype(np.float32), atoms.astype(np.float32)
    tiles = np.array_split(atoms, -(-len(atoms) // 2048))
    return min(
        machine.timed(lambda: [(queries @ t.T)[0, 0] for t in tiles])[0] for _ in range(TURNS)
    )


def compare(title, queries, atoms, **form):
    columns = np.asfortranarray(atoms.T)
    names = list(SOLVERS) if "penalty" in form else ["dxm", "SPAMS"]
    counts, seconds, values = {}, {}, {}

    def turn(name, n):
        return machine.timed(lambda: SOLVERS[name](queries[:n], atoms, columns, **form))

    for name in names:
        turn(name, 1)
        everything = name == "dxm" or (name == "SPAMS" and len(atoms) <= GRAM_ATOMS)
        counts[name] = (
            len(queries)
            if everything
            else int(np.clip(PEER_SECONDS / turn(name, 1)[0], 4, len(queries)))
        )
    for _ in range(TURNS):
        for name, n in counts.items():
            if name == "dxm" or seconds.get(name, 0) * n < 3 * PEER_SECONDS:
                spent, codes = turn(name, n)
                seconds[name] = min(seconds.get(name, np.inf), spent / n)
                values[name] = objectives(queries[:n], atoms, codes, **form)
    rows = []
    for name, n in counts.items():
        excess = values[name] / values["dxm"][:n] - 1
        ratio = seconds[name] / seconds["dxm"]
        rows.append(
            [
                name,
                n,
                f"{1e3 * seconds[name]:.3g}",
                f"{ratio:.1f}",
                f"{values[name].mean():.6f}",
                f"{excess.min():.0e} to {excess.max():.0e}",
            ]
        )
    products = seconds["dxm"] * len(queries) / product_seconds(queries, atoms)
    print(f"{title}, {form}: dxm takes {products:.1f} float32 products")
    machine.table(
        ["solver", "queries", "ms a query", "× dxm", "mean objective", "excess over dxm's"], rows
    )


def counts(n_rows, split):
    labels = draw_labels(n_rows, np.random.default_rng(split))
    return normalize(np.vstack(list(Twin(N_CLASSES, 0).images(labels, split))).astype(float))


def main(folder, *problems):
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", dxm.DxmWarning)
    machine.describe("spams-bin", "celer", "skglm", "scikit-learn")
    for problem in problems or ("wikipedia", "20000", "160000"):
        if problem == "wikipedia":
            images = scipy.io.loadmat(Path(folder, "raw_features.mat"))
            queries, atoms = (np.ascontiguousarray(normalize(images[k])) for k in ("I_te", "I_tr"))
            for form in ({"penalty": 0.1}, {"penalty": 0.01}, {"epsilon": 0.05}):
                compare("Wikipedia images", queries, atoms, **form)
        else:
            compare(
                f"{problem} × 500 synthetic counts",
                counts(1024, 1),
                counts(int(problem), 0),
                penalty=0.1,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
