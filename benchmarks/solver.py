"""dxm.sparse_code beside its peers, one thread each, with objectives.

    python benchmarks/solver.py WIKIPEDIA_FOLDER [CASE ...] [--peers NAME ...]

Every peer gets the data in float32 and in float64, already in the layout that it wants. dxm gets
float64, and its time includes checking and packing the dictionary. Each solver is warmed up, then
timed in turns with the others; its best turn counts. A slow peer codes only the first queries, and
objectives are compared on those. SPAMS shares a Gram matrix among its queries, so it gets them all
wherever that matrix fits.

A peer is *accurate* if at least half of its codes have an objective within 0.1% of dxm's, which is
certified to 0.001%. The lead is over the fastest accurate peer, in either precision.
"""

import argparse
import math
import warnings
from dataclasses import dataclass, field
from functools import cache, partial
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
from dxm._io.twin import N_CLASSES, Twin, draw_labels

TURNS = 5
TURN_SECONDS = 1.0  # what a peer that codes one query at a time gets in a turn
PEER_SECONDS = 4.0  # a peer that has spent so much gets no further turn
FEWEST_QUERIES = 4
GRAM_ATOMS = 20_000
ACCURACY = 1e-3
#: The number of synthetic atoms, or None for Wikipedia's images, and the form of the problem.
CASES = {
    "wikipedia-0.1": (None, {"penalty": 0.1}),
    "wikipedia-0.01": (None, {"penalty": 0.01}),
    "wikipedia-epsilon": (None, {"epsilon": 0.05}),
    "20000": (20_000, {"penalty": 0.1}),
    "160000": (160_000, {"penalty": 0.1}),
}


def with_spams(queries, atoms, penalty=None, epsilon=None):
    if epsilon is None:
        return spams.lasso(queries.T, D=atoms.T, numThreads=1, lambda1=penalty, mode=2).T
    return spams.lasso(queries.T, D=atoms.T, numThreads=1, lambda1=epsilon**2, mode=1).T


def one_by_one(estimator, queries, atoms, penalty, **options):
    model = estimator(alpha=penalty / atoms.shape[1], fit_intercept=False, **options)
    return np.array([model.fit(atoms.T, query).coef_.flatten() for query in queries])


PEERS = {
    "SPAMS": with_spams,
    "celer": partial(one_by_one, celer.Lasso),
    # skglm's tolerance is absolute, and by default it may stop whole per cents above the optimum.
    "skglm": partial(one_by_one, skglm.Lasso),
    "skglm-1e-6": partial(one_by_one, skglm.Lasso, tol=1e-6),
    "scikit-learn-CD": partial(one_by_one, Lasso, copy_X=False),
    "scikit-learn-LARS": partial(one_by_one, LassoLars, precompute=False, fit_path=False),
}


@dataclass
class Entrant:
    """A solver in one precision, and its turns so far."""

    name: str
    solver: partial
    queries: np.ndarray
    atoms: np.ndarray
    turns: list = field(default_factory=list)
    codes: object = None

    def warm_up(self):
        self.solver(self.queries[:1], self.atoms)

    def take_fewer_queries(self):
        seconds, _ = machine.timed(self.solver, self.queries[:1], self.atoms)
        self.queries = self.queries[: max(FEWEST_QUERIES, int(TURN_SECONDS / seconds))]

    def take_turn(self):
        seconds, self.codes = machine.timed(self.solver, self.queries, self.atoms)
        self.turns.append(seconds)

    @property
    def seconds_a_query(self):
        return min(self.turns) / len(self.queries)


def objectives(queries, atoms, codes, penalty=None, epsilon=None):
    codes = sparse.csr_array(codes, dtype=float)
    norms = abs(codes).sum(axis=1)
    misfits = np.linalg.norm(queries[: len(norms)] - codes @ atoms, axis=1)
    if epsilon is None:
        return misfits**2 / 2 + penalty * norms
    return np.where(misfits <= epsilon * (1 + ACCURACY), norms, np.inf)


def product_seconds(queries, atoms):
    """One product of all queries with the dictionary, in tiles that stay in cache."""
    tiles = np.array_split(atoms, math.ceil(len(atoms) / 2048))

    def multiply():
        for tile in tiles:
            np.matmul(queries, tile.T)

    return min(machine.timed(multiply)[0] for _ in range(3))


def compare(case, queries, atoms, form, peer_names):
    """Print the case's table, and return its row of the summary."""
    single = queries.astype(np.float32), atoms.astype(np.float32)
    ours = Entrant("dxm", partial(dxm.sparse_code, **form), queries, atoms)
    ours.warm_up()
    peers = []
    for name in peer_names if "penalty" in form else ["SPAMS"]:
        for data in (single, (queries, atoms)):
            peer = Entrant(f"{name}, {data[0].dtype}", partial(PEERS[name], **form), *data)
            peer.warm_up()
            if name != "SPAMS" or len(atoms) > GRAM_ATOMS:
                peer.take_fewer_queries()
            peers.append(peer)
    for _ in range(TURNS):
        ours.take_turn()
        for peer in peers:
            if sum(peer.turns) < PEER_SECONDS:
                peer.take_turn()

    optima = objectives(queries, atoms, ours.codes, **form)
    rows, leads = [], {}
    for entrant in (ours, *peers):
        reached = objectives(queries, atoms, entrant.codes, **form)
        excess = reached / optima[: len(reached)] - 1
        close = np.mean(excess <= ACCURACY)
        lead = entrant.seconds_a_query / ours.seconds_a_query
        if entrant is not ours and close >= 0.5:
            leads[entrant.name] = lead
        times = [f"{1e3 * entrant.seconds_a_query:.3g}", f"{lead:.1f}"]
        extremes = f"{excess.min():.0e} to {excess.max():.0e}"
        rows.append([entrant.name, len(reached), *times, f"{close:.0%}", extremes])
    print(f"{case}: {len(atoms):,} × {atoms.shape[1]}, {form}")
    header = ["solver", "queries", "ms a query", "× dxm", "within 0.1%", "excess over dxm's"]
    machine.table(header, rows)

    products = min(ours.turns) / product_seconds(*single)
    rival = min(leads, key=leads.get, default="none")
    lead = leads.get(rival, math.nan)
    return [case, f"{1e3 * ours.seconds_a_query:.3g}", f"{products:.2f}", rival, f"{lead:.1f}"]


@cache
def wikipedia_images(folder):
    images = scipy.io.loadmat(Path(folder, "raw_features.mat"))
    return [np.ascontiguousarray(normalize(images[name])) for name in ("I_te", "I_tr")]


def synthetic_counts(n_rows, split):
    labels = draw_labels(n_rows, np.random.default_rng(split))
    return normalize(np.vstack(list(Twin(N_CLASSES, 0).images(labels, split))).astype(float))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="the Wikipedia data set")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    if not set(arguments.cases) <= set(CASES):
        parser.error(f"the cases are {', '.join(CASES)}")
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", dxm.DxmWarning)  # every code must be certified
    machine.describe("spams-bin", "celer", "skglm", "scikit-learn")
    summary = []
    for case in arguments.cases or CASES:
        n_atoms, form = CASES[case]
        if n_atoms is None:
            queries, atoms = wikipedia_images(arguments.folder)
        else:
            queries, atoms = synthetic_counts(1024, 1), synthetic_counts(n_atoms, 0)
        summary.append(compare(case, queries, atoms, form, arguments.peers))
    header = ["case", "dxm, ms a query", "float32 products", "fastest accurate peer", "× dxm"]
    machine.table(header, summary)


if __name__ == "__main__":
    main()
