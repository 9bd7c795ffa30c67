"""What a call of ``index`` is to do, and the steps that data sets and raw sources share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from dxm._index.mutation import following
from dxm._index.mutation.committing import change_for, commit
from dxm._index.mutation.existing_rows import NO_ROW, ExistingRows, existing_digests
from dxm._index.mutation.matching import UpsertPlan, plan_append, plan_replace
from dxm._index.mutation.new_rows import NewRows
from dxm._index.mutation.recognising import Recognition
from dxm._index.mutation.staging import Staged
from dxm._plugins.methods import MethodLike
from dxm._plugins.stored_model import StoredModel
from dxm._stages.job import Job
from dxm._store.dataset import Split
from dxm._store.files import Location
from dxm._store.manifests import IndexManifest


@dataclass(frozen=True)
class Update:
    """The options of ``index``, with those that others imply."""

    output: Location
    names_model: bool
    overwrite: bool
    append: bool
    replace: bool
    by_id: bool
    #: Whether the source lists all of its rows, and the index is to have one for each.
    is_whole: bool
    sync: bool
    split: str | None
    skip_bad: bool
    method: MethodLike | None
    device: str


def recognised(
    work: Job[IndexManifest], model: StoredModel, new: NewRows, splits: dict[str, Split]
) -> Recognition:
    """The incoming rows beside the held ones that concern them."""
    others: list[Iterable[str]] = [[f"{new.dataset}/{name}" for name in splits]]
    others += [split.groups for split in splits.values()]
    others += [new.contents[key] for key in new.identifying]
    others += [column for column in (new.groups, new.files) if column is not None]
    # Only the source's other rows give positions a meaning, and show what has left it.
    if new.naming == "position" or new.stamps is not None or new.is_whole:
        later = work.manifest.later_paths
        others.append([new.source, *(old for old in later if later[old] == new.source)])
    held = ExistingRows.with_groups_of(work.store, new.ids.tolist(), chain(*others))
    return Recognition(held, new, existing_digests(held, new, model, splits))


def planned(
    manifest: IndexManifest, found: Recognition, update: Update
) -> tuple[UpsertPlan, dict[str, int]]:
    """The plan, and how many rows it affects in each way."""
    plan = plan_replace(found, update.by_id) if update.replace else plan_append(found)
    corrected, n_dropped = plan.rows, len(plan.dropped)
    if update.replace:
        plan = following.with_moves(found, plan)
    # A row that only follows its file, or renews its stamp, has not been replaced.
    corrected = np.setdiff1d(corrected, plan.moved[found.twins[plan.moved] != NO_ROW])
    n_replaced = np.count_nonzero(plan.targets[corrected] != NO_ROW) + len(plan.dropped) - n_dropped
    gone = np.empty(0, int)
    if found.new.dataset is None:
        later = following.later_paths(found, plan, manifest.later_paths)
        gone = following.gone_rows(found, plan, later)
        manifest.later_paths = later
    removed, gone = (gone, gone[:0]) if update.sync else (gone[:0], gone)
    plan = following.without(found, plan, removed)
    found.held.require_changeable(plan.leaving)
    following.warn_of_lost_files(found, plan, gone)
    return plan, {
        "added": int(np.count_nonzero(plan.targets[plan.rows] == NO_ROW)),
        "replaced": int(n_replaced),
        "moved": len(plan.moved),
        "gone": len(gone),
        "removed": len(removed),
    }


def carry_out(
    work: Job[IndexManifest], found: Recognition, plan: UpsertPlan, staged: Sequence[Staged]
) -> None:
    commit(work, change_for(found.held, found.new, plan, staged))
