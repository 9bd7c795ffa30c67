"""A data set's own way of splitting its rows, as a value from which other splits are drawn.

A *role* is a set of splits, such as train and gallery, held as a bit for each. A *unit* is some
rows that are never parted, and a *stratum* some units that may take each other's roles.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dxm._data.groups import labels_of_groups, numbered
from dxm._data.labels import Labels
from dxm._data.splitting import SPLITS, strata_of

BITS = {name: 1 << place for place, name in enumerate(SPLITS)}
TRAIN, VAL, TEST, GALLERY = BITS.values()
N_ROLES = 1 << len(SPLITS)
BALANCING_ROUNDS = 50


@dataclass(frozen=True, eq=False)
class SplitProtocol:
    """A draw deals each stratum's roles out anew, so every class keeps its place in each split."""

    #: Each row's unit.
    units: np.ndarray
    #: Each unit's stratum, and one way to give the units their roles.
    strata: np.ndarray
    roles: np.ndarray
    #: By role, the rows that a draw should give it.
    sizes: np.ndarray
    #: How many classes of the test rows no training row has.
    n_unseen: int

    @classmethod
    def of(
        cls, splits: Mapping[str, np.ndarray], labels: Labels, units: np.ndarray | None
    ) -> "SplitProtocol | None":
        """From the rows of each split. None if they leave nothing to test or to learn from."""
        units = np.arange(len(labels)) if units is None else numbered(units)
        roles = np.zeros(len(labels), np.int64)
        for name, rows in splits.items():
            roles[rows] |= BITS[name]
        n_train = np.count_nonzero(roles & TRAIN)
        # A leak is no part of a protocol.
        roles[roles & TEST > 0] &= ~(TRAIN | VAL)
        roles[roles & VAL > 0] &= ~TRAIN
        learns = roles & TRAIN > 0 if "train" in splits else roles == GALLERY
        if not learns.any() or "test" not in splits:
            return None

        is_unseen = labels[learns].sizes == 0
        of_units = labels_of_groups(labels, units)
        is_barred = of_units.matrix @ is_unseen.astype(np.int64) > 0
        spare = np.flatnonzero((roles == GALLERY) & ~is_barred[units])
        n_lost = n_train - np.count_nonzero(roles & TRAIN)
        roles[np.random.default_rng(0).permutation(spare)[:n_lost]] |= TRAIN

        sizes = np.bincount(roles, minlength=N_ROLES)
        strata = 2 * strata_of(of_units) + is_barred
        n_unseen = np.count_nonzero(is_unseen & (labels[roles & TEST > 0].sizes > 0))
        return cls(units, strata, _one_role_each(units, roles, is_barred), sizes, int(n_unseen))

    def draw(self, seed: int) -> dict[str, np.ndarray]:
        """The rows of each split that has any, ascending."""
        rng = np.random.default_rng(seed)
        # Test is dealt first, so that a plain split is the one that ``resplit`` draws.
        in_order = np.lexsort((self.roles, self.roles & TEST == 0, self.strata))
        roles = np.empty_like(self.roles)
        roles[self._shuffled(rng)] = self.roles[in_order]
        self._balance(roles, rng)
        of_rows = roles[self.units]
        rows = {name: np.flatnonzero(of_rows & bit) for name, bit in BITS.items()}
        return {name: chosen for name, chosen in rows.items() if len(chosen)}

    def _shuffled(self, rng: np.random.Generator) -> np.ndarray:
        """The units by stratum, in a random order within each."""
        return np.lexsort((rng.permutation(len(self.strata)), self.strata))

    def _balance(self, roles: np.ndarray, rng: np.random.Generator) -> None:
        """Swap the roles of larger and smaller units, as long as that brings the sizes nearer."""
        weights = np.bincount(self.units)
        excess = np.bincount(roles[self.units], minlength=N_ROLES) - self.sizes
        by_stratum = np.argsort(self.strata, kind="stable")
        partners = np.empty_like(by_stratum)
        for _ in range(BALANCING_ROUNDS):
            if not excess.any():
                return
            partners[self._shuffled(rng)] = by_stratum
            gains = weights - weights[partners]
            may_help = (gains > 0) & (excess[roles] > 0) & (excess[roles[partners]] < 0)
            for unit in rng.permutation(np.flatnonzero(may_help)):
                over, under = roles[unit], roles[partners[unit]]
                if gains[unit] <= min(excess[over], -excess[under]):
                    roles[unit], roles[partners[unit]] = under, over
                    excess[over] -= gains[unit]
                    excess[under] += gains[unit]


def _one_role_each(units: np.ndarray, roles: np.ndarray, is_barred: np.ndarray) -> np.ndarray:
    """Each unit's role. One whose rows differ takes that of theirs which is shortest of rows.

    A unit that ``is_barred`` has an unseen class, so it takes no role that is trained on.
    """
    weights = np.bincount(units)
    offered = np.zeros((len(weights), N_ROLES), bool)
    offered[units, roles] = True
    is_mixed = offered.sum(axis=1) > 1
    is_trained_on = np.arange(N_ROLES) & TRAIN > 0
    if not (roles & TRAIN).any():
        is_trained_on[GALLERY] = True
    offered &= ~(is_barred[:, None] & is_trained_on)
    chosen = offered.argmax(axis=1)
    wanted = np.bincount(roles[is_mixed[units]], minlength=N_ROLES)
    given = np.zeros(N_ROLES)
    for unit in np.flatnonzero(is_mixed):
        options = np.flatnonzero(offered[unit])
        chosen[unit] = options[np.argmin(given[options] / wanted[options])]
        given[chosen[unit]] += weights[unit]
    return chosen
