"""dxm.DictionaryLearning beside scikit-learn and SPAMS on image patches, one thread each.

    python benchmarks/dictionary_learning.py [CASE ...]

The patches are grey, centred and of unit length, from the two photographs that come with
scikit-learn. Every dictionary is judged alike: by the mean of ½‖y − xD‖² + penalty·‖x‖₁ over
patches that no learner saw, with certified codes.

Each learner is run anew for a ladder of step counts, in turns with the others. A *goal* is the
objective of one run of a peer. A learner's time for it is that of its fastest run which does at
least as well. The lead is the faster peer's time over dxm's.
"""

import argparse
import warnings
from functools import partial
from typing import NamedTuple

import machine

# isort: split
import numpy as np
import spams
from sklearn.datasets import load_sample_images
from sklearn.decomposition import MiniBatchDictionaryLearning
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.preprocessing import normalize

import dxm

TRAINING_PATCHES = 100_000
HELD_OUT_PATCHES = 4000
#: A patch's side, the atoms, and the penalty. The last two have Mairal et al.'s 1.2 / side.
CASES = {"8x8-128": (8, 128, 0.1), "8x8-256": (8, 256, 0.15), "16x16-256": (16, 256, 0.075)}


def with_dxm(patches, n_atoms, penalty, steps):
    return dxm.DictionaryLearning(n_atoms, penalty, max_iter=steps).fit(patches).components_


def with_spams(patches, n_atoms, penalty, steps, batch):
    options = {"batchsize": batch, "numThreads": 1, "verbose": False}
    return spams.trainDL(patches.T, K=n_atoms, lambda1=penalty, iter=steps, **options).T


def with_scikit_learn(patches, n_atoms, penalty, steps, algorithm):
    """An epoch over so many patches that it has these steps, with no early stop."""
    learner = MiniBatchDictionaryLearning(
        n_atoms,
        alpha=penalty,
        fit_algorithm=algorithm,
        max_iter=1,
        tol=0,
        max_no_improvement=None,
        random_state=0,
    )
    return learner.fit(patches[: steps * learner.batch_size]).components_


LEARNERS = {
    "dxm": (with_dxm, (4, 8, 16, 24, 32, 48, 64, 100, 160, 250, 400)),
    "SPAMS": (partial(with_spams, batch=512), (25, 100, 400)),
    "SPAMS, batches of 128": (partial(with_spams, batch=128), (100, 400)),
    "scikit-learn, CD": (partial(with_scikit_learn, algorithm="cd"), (25,)),
    "scikit-learn, LARS": (partial(with_scikit_learn, algorithm="lars"), (5,)),
}


class Run(NamedTuple):
    seconds: float
    objective: float
    learner: str
    steps: int


def image_patches(side):
    """For training, in float32, in which every learner is fastest; and those that are held out."""
    count = (TRAINING_PATCHES + HELD_OUT_PATCHES) // 2
    patches = np.concatenate(
        [
            extract_patches_2d(image.mean(axis=2), (side, side), max_patches=count, random_state=0)
            for image in load_sample_images().images
        ]
    )
    patches = patches.reshape(len(patches), -1)
    patches = normalize(patches - patches.mean(axis=1, keepdims=True))
    np.random.default_rng(0).shuffle(patches)
    return patches[HELD_OUT_PATCHES:].astype(np.float32), patches[:HELD_OUT_PATCHES]


def objective(atoms, patches, penalty):
    atoms = np.array(atoms, float)
    assert np.linalg.norm(atoms, axis=1).max() < 1.0001
    codes = dxm.sparse_code(patches, atoms, penalty=penalty)
    misfit = np.square(patches - codes @ atoms).sum()
    return (misfit / 2 + penalty * abs(codes).sum()) / len(patches)


def measure(side, n_atoms, penalty):
    training, held_out = image_patches(side)
    for learn, _ in LEARNERS.values():
        learn(training, n_atoms, penalty, 1)  # to warm up
    turns = [
        ((place + 1) / len(ladder), name, steps)
        for name, (_, ladder) in LEARNERS.items()
        for place, steps in enumerate(ladder)
    ]
    runs = []
    for _, name, steps in sorted(turns):
        seconds, atoms = machine.timed(LEARNERS[name][0], training, n_atoms, penalty, steps)
        runs.append(Run(seconds, objective(atoms, held_out, penalty), name, steps))
    return runs


def fastest(runs, goal):
    return min((run for run in runs if run.objective <= goal), default=None)


def described(run):
    return f"{run.seconds:.2f} s ({run.learner}, {run.steps} steps)" if run else "not reached"


def report(runs):
    own = [run for run in runs if run.learner == "dxm"]
    peers = [run for run in runs if run.learner != "dxm"]
    rows = []
    for goal in sorted(peers, key=lambda run: -run.objective):
        theirs, ours = fastest(peers, goal.objective), fastest(own, goal.objective)
        lead = f"{theirs.seconds / ours.seconds:.1f}" if ours else "-"
        rows.append([f"{goal.objective:.5f}", *map(described, (goal, theirs, ours)), lead])
    machine.table(["Goal", "Set by", "Fastest peer", "dxm", "Lead"], rows)
    [usual] = [run for run in own if run.steps == dxm.DictionaryLearning().max_iter]
    print(f"The default reaches {usual.objective:.5f} in {described(usual)}.\n")


def main(cases):
    warnings.simplefilter("ignore")  # scikit-learn's, about codes that haven't converged
    machine.describe("scikit-learn", "spams-bin")
    for case in cases or CASES:
        print(f"{case}\n")
        report(measure(*CASES[case]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    main(**vars(parser.parse_args()))
