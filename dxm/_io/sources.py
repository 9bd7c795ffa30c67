"""From a SOURCE and ``--map`` entries to paired rows: list, plan, line up, check."""

from dataclasses import replace

import pyarrow as pa

from dxm._data import texts
from dxm._data.input_rows import Parts
from dxm._io import plan_check
from dxm._io.formats.archives import is_archive, unpacked
from dxm._io.formats.by_suffix import is_readable
from dxm._io.formats.libsvm import same_width
from dxm._io.inventory import Inventory
from dxm._io.layouts import mulan
from dxm._io.layouts.conventions import mapped_variables, parse_target, recognise
from dxm._io.layouts.missing_views import take_view_masks
from dxm._io.layouts.releases import read_release
from dxm._io.names import medium_of
from dxm._io.pairing.alignment import Alignment
from dxm._io.pairing.orientation import axis_across_splits
from dxm._io.pairing.row_lists import split_by_lists
from dxm._io.pairing.rows import gather_metadata, paired_rows
from dxm._io.plan import METADATA, FeaturePlan, ReadPlan, target_text
from dxm._io.request import Ambiguity, Answer, Request
from dxm._io.variable import require_path

#: The hashing papers' names, where they come as a pair.
LETTERS = ({"V": "image", "Y": "text"}, {"X": "image", "Y": "text"})


def read_source(request: Request) -> tuple[Parts, ReadPlan]:
    """The rows of each split (None if there are no splits), and how they were read."""
    with request.offering_commands():
        parts, plan = _read_any(request)
    for split, rows in parts.items():
        for role, origin in rows.sources.items():
            plan.taken[target_text((split, role))] = origin
        plan.dropped += rows.dropped
    plan.has_own_ids = all(rows.ids is not None for rows in parts.values())
    return parts, plan


def _read_any(request: Request) -> tuple[Parts, ReadPlan]:
    reading = request.reading
    mapping = request.mapping
    inventory = Inventory(request, [mapping[k] for k in mapping if parse_target(k)[1] == METADATA])
    source = request.source
    if source is not None and source in request.in_memory:
        inventory.add_source(source, source)
    elif source is not None:
        require_path(source)
        location = unpacked(source, reading) if is_archive(source) else source
        if location.is_dir() and not is_readable(location) and not request.mapping:
            release = read_release(location, source, reading)
            if release:
                inventory.require_ignored_found()
                return release, ReadPlan()
        inventory.add_source(source, location)
    return _read(inventory, request)


def _read(inventory: Inventory, request: Request) -> tuple[Parts, ReadPlan]:
    plan = _plan(inventory, request)
    plan_check.check_roles(plan, inventory, request)
    take_view_masks(plan, request)
    axis = axis_across_splits(map(plan.part, plan.splits))
    spare = dict(plan.spares)
    alignments = {split: Alignment(plan, split, request.samples, axis) for split in plan.splits}
    grouping = [v for (_, role), v in plan.roles.items() if role == "group" and v in spare]
    for alignment in alignments.values():
        alignment.take_groups_named({spare[variable].stem for variable in grouping})
    lengths = {split: alignment.lengths for split, alignment in alignments.items()}
    plan_check.check_leftovers(plan, inventory, lengths, request)

    parts: Parts = {}
    used = {str(variable) for variable in plan.roles.values()}
    for split, alignment in alignments.items():
        rows = parts[split] = paired_rows(plan, split, alignment)
        rows.metadata, spares = gather_metadata(plan, split, alignment)
        if spares:
            rows.sources["metadata"] = ", ".join(map(str, spares))
        used.update(map(str, spares))
    _name_by_medium(parts, {parse_target(key)[1] for key in request.mapping})
    if plan.row_lists:
        parts = split_by_lists(parts[None], plan.row_lists, alignments[None])

    left_out = [str(variable) for variable in plan.spares if str(variable) not in used]
    left_out += [*inventory.ignored, *inventory.skipped]
    plan.left_out = list(dict.fromkeys(left_out))
    return _settle_splits(parts, plan), plan


def _plan(inventory: Inventory, request: Request) -> FeaturePlan:
    if mulan.matches(inventory):
        plan = mulan.plan(inventory, request)
    else:
        plan = recognise(inventory, mapped_variables(request.mapping, inventory))
    inventory.require_ignored_found()
    if request.resplit:
        for target, variable in plan.row_lists.items():
            del plan.roles[target]
            inventory.ignored.append(str(variable))
    for role in {role for _, role in plan.roles}:
        targets = [target for target in plan.roles if target[1] == role]
        widened = same_width([plan.roles[target] for target in targets])
        plan.roles.update(zip(targets, widened, strict=True))
    return plan


def _name_by_medium(parts: Parts, mapped: set[str]) -> None:
    """Call img_emb "image" and text_embeds "text", unless --map gave those names."""
    names = list(dict.fromkeys(name for rows in parts.values() for name in rows.features))
    media = {name: medium_of(name) for name in names}
    for letters in LETTERS:
        if set(letters) == set(names):
            media.update(letters)
    new = {}
    for name, medium in media.items():
        if medium and name not in mapped and list(media.values()).count(medium) == 1:
            new[name] = medium
    for rows in parts.values():
        rows.features = {new.get(name, name): read for name, read in rows.features.items()}
        rows.absent = {new.get(name, name): marks for name, marks in rows.absent.items()}
        rows.sources = {new.get(role, role): origin for role, origin in rows.sources.items()}


def _settle_splits(parts: Parts, plan: FeaturePlan) -> Parts:
    """A part under None says row by row which split it is in."""
    for split, rows in parts.items():
        if split is None or rows.splits is None:
            continue
        stated = set(texts.as_texts(rows.splits).unique().to_pylist())
        if len(parts) == 1 and len(stated) > 1:
            return {None: rows}  # the column knows better than a name like train_data.csv
        if stated != {split} and not {*stated, split} <= {"train", "val", "restval"}:
            column = plan.roles[split, "split"]
            raise Ambiguity(
                f"{column} puts rows in {' and '.join(sorted(stated))}, but its name says {split}.",
                Answer("To go by the name", ignore=(str(column),)),
            )
    if "restval" in parts:
        rows = parts.pop("restval")
        ids = texts.positions(len(rows), "restval-") if rows.ids is None else rows.ids
        splits = pa.repeat("train", len(rows))
        sources = {f"restval/{role}": origin for role, origin in rows.sources.items()}
        parts[None] = replace(rows, ids=ids, splits=splits, sources=sources)
    return parts
