"""``--map TARGET=FILE[:VARIABLE]``: the user says what is what."""

from collections.abc import Mapping

from dxm._data.splitting import SPLITS
from dxm._errors import InputError
from dxm._io.inventory import Inventory
from dxm._io.plan import NOT_FEATURES, ROW_LISTS, Target
from dxm._io.variable import Variable
from dxm._store.dataset_writer import check_modality


def parse_target(text: str) -> Target:
    split, slash, role = text.rpartition("/")
    if slash and split not in (*SPLITS, "restval"):
        raise InputError(f"{text!r} names no split. There are: {', '.join(SPLITS)}.")
    if role in ROW_LISTS and not slash:
        raise InputError(f"{role} lists the rows of a split. Name it, as in test/{role}=….")
    if role not in NOT_FEATURES:
        check_modality(role)
    return split or None, role


def mapped_variables(mapping: Mapping[str, str], inventory: Inventory) -> dict[Target, Variable]:
    mapped = {}
    for text, address in mapping.items():
        split, role = parse_target(text)
        mapped[split, role] = inventory.pick(address, role)
    return mapped
