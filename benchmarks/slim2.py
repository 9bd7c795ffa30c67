"""SliM2's A step beside its peers, and the cost of a round as the samples grow tenfold.

    python benchmarks/slim2.py LABELS_FOLDER WORK_FOLDER [a-step] [rounds]

The data is the synthetic twin of NUS-WIDE's ten-class subset, with the real class sizes. The A step
is the images' in round 3, from a cold start, on one thread. Each solver gets the loosest setting
that brings a class within 1e-4 of its optimum, and only the run at that setting is timed.
SPAMS's block-coordinate solver takes unit atoms only, so its FISTA stands in.
"""

import sys
import warnings
from pathlib import Path

import machine

# isort: split
import numpy as np
import skglm
import spams
from sklearn.linear_model import MultiTaskLasso

import dxm
from dxm._estimator.training_set import TrainingSet
from dxm._slim2 import algorithm, compression
from dxm._slim2.algorithm import CodeProblem
from dxm._slim2.tasks import without_zero_tail
from dxm._solvers.group_lasso import group_lasso
from dxm._store.store import scratch

TOLERANCES = [10.0**-k for k in np.arange(0, 9, 0.5)]
ITERATIONS = [1, 2, 3, 4, 6, 8, 11, 16, 22, 32, 45, 64, 90, 128, 256, 512, 1024, 4096]


class Problem:
    """One class's A step: ‖Y − ZA‖² + penalty·Σₖ‖A[k]‖, with samples in columns as peers want."""

    def __init__(self, model, rows, text_codes, penalty):
        root, atoms, maps = np.sqrt(model.coupling), model.dictionaries_["image"], model.mappings_
        self.rows, self.text_codes, self.penalty = rows, text_codes, penalty
        self.update = CodeProblem.of("image", atoms, maps, model.coupling, 0)
        self.design = np.asfortranarray(
            np.hstack([atoms, root * maps["image"], root * np.eye(len(atoms))]).T
        )
        self.targets = np.asfortranarray(
            np.hstack([rows, root * text_codes, root * text_codes @ maps["text"]]).T
        )

    def objective(self, codes):
        misfit = ((self.targets - self.design @ codes) ** 2).sum()
        return misfit + self.penalty * np.linalg.norm(codes, axis=1).sum()


def with_dxm(problem, tolerance):
    update = problem.update  # made once for all classes, like the peers' design matrix
    targets = update.targets(without_zero_tail(problem.rows), {"text": problem.text_codes})
    return group_lasso(update.hessian, targets, problem.penalty, tolerance=tolerance).codes.T


def with_fista(problem, iterations):
    start = np.zeros((problem.design.shape[1], problem.targets.shape[1]), order="F")
    options = {"loss": "square", "regul": "l1l2", "compute_gram": True, "numThreads": 1}
    return spams.fistaFlat(
        problem.targets,
        problem.design,
        start,
        lambda1=problem.penalty / 2,
        max_it=iterations,
        it0=10**6,
        tol=0,
        **options,
    )


def with_estimator(estimator):
    def solve(problem, tolerance):
        alpha = problem.penalty / 2 / len(problem.design)
        return (
            estimator(alpha=alpha, fit_intercept=False, tol=tolerance)
            .fit(problem.design, problem.targets)
            .coef_.T
        )

    return solve


SOLVERS = {
    "dxm": (with_dxm, TOLERANCES),
    "SPAMS FISTA": (with_fista, ITERATIONS),
    "skglm": (with_estimator(skglm.MultiTaskLasso), TOLERANCES),
    "scikit-learn": (with_estimator(MultiTaskLasso), TOLERANCES),
}


def seconds_to_optimum(problem, optimum, solve, settings):
    """The time, and the settings from the one that sufficed."""
    for i, setting in enumerate(settings):
        spent, codes = machine.timed(solve, problem, setting)
        if problem.objective(codes) <= optimum * (1 + 1e-4):
            again = [machine.timed(solve, problem, setting)[0] for _ in range(3 * (spent < 0.3))]
            return min([spent, *again]), settings[i:]
    return np.inf, settings


def class_problems(model, train):
    """For each class, its problem on the plain rows and on the compressed ones."""
    for name in model.classes_:
        inside = train.labels == name
        both = np.hstack([model._scalings_[m](rows[inside]) for m, rows in train.features.items()])
        compressed = compression.gram_root(both.T @ both) if len(both) > both.shape[1] else both
        penalty, pair = model.penalty * np.sqrt(len(both)), []
        text = CodeProblem.of(
            "text", model.dictionaries_["text"], model.mappings_, model.coupling, 0
        )
        for rows in (compressed, both):
            text_codes = group_lasso(text.hessian, text.targets(rows[:, 500:], {}), penalty).codes
            pair.append(Problem(model, np.ascontiguousarray(rows[:, :500]), text_codes, penalty))
        yield pair


def a_step(data):
    train = data["train"]
    model = dxm.SliM2(n_atoms=128, max_iter=2).fit(train.features, train.labels)
    totals = {name: np.zeros(2) for name in SOLVERS}
    for pair in class_problems(model, train):
        optimum = pair[0].objective(with_dxm(pair[0], 1e-10))
        for name, (solve, settings) in SOLVERS.items():
            for i, problem in enumerate(pair):  # the search on plain rows starts where it ended
                spent, settings = seconds_to_optimum(problem, optimum, solve, settings)
                totals[name][i] += spent
        print({name: total.round(3).tolist() for name, total in totals.items()}, file=sys.stderr)
    ours = totals["dxm"][0]
    rows = [
        [name, f"{a:.3f}", f"{a / ours:.1f}", f"{b:.2f}", f"{b / ours:.0f}"]
        for name, (a, b) in totals.items()
    ]
    machine.table(
        ["solver", "compressed rows, s", "× dxm", "plain rows, s", "× dxm compressed"], rows
    )


def round_cost(data):
    """CPU seconds for the compression, and for the median of five rounds after the first."""
    rounds, shards, one_round = [], [], algorithm.train_round

    class Timed(dxm.SliM2):
        def _shards(self, *args):
            seconds, found = machine.timed(super()._shards, *args)
            shards.append(seconds)
            return found

    def timed_round(*args):
        rounds.append(machine.timed(one_round, *args)[0])

    algorithm.train_round = timed_round
    with scratch() as folder:
        rows = TrainingSet.of(data["train"].features, data["train"].labels)
        Timed(n_atoms=128, max_iter=6, tol=0)._fit_in(rows, folder)
    algorithm.train_round = one_round
    return shards[0], np.median(rounds[1:])


def main(labels, folder, *parts):
    warnings.simplefilter("ignore")
    machine.describe("spams-bin", "skglm", "scikit-learn")

    def twin(name, scale):
        path, options = Path(folder, name), {"top_classes": 10, "single_label": True}
        return (
            dxm.open_dataset(path)
            if path.exists()
            else dxm.synth(path, labels=labels, scale=scale, **options)
        )

    if "a-step" in parts or not parts:
        a_step(twin("subset", 1))
    if "rounds" in parts or not parts:
        costs = {
            len(data["train"]): round_cost(data)
            for data in (twin("subset", 1), twin("tenfold", 10))
        }
        first = next(iter(costs.values()))[1]
        rows = [[n, f"{c:.1f}", f"{r:.2f}", f"{r / first:.2f}"] for n, (c, r) in costs.items()]
        machine.table(["samples", "compression, s", "a round, s", "ratio"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
