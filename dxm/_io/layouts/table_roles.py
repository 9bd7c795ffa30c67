"""Which of a table's other columns are its ids, group, labels and split."""

import pyarrow as pa
import pyarrow.compute as pc

from dxm._data.texts import n_distinct
from dxm._errors import warn
from dxm._io.formats.numbers import filled, is_string
from dxm._io.formats.table import Table
from dxm._io.formats.text_column import cell_texts
from dxm._io.layouts.headings import OF_AN_IMAGE, POSITIONS, ROW_IDS, plain, role_of

SPLIT_VALUES = r"(?i)^(train|training|test|testing|val|valid|validation|dev|gallery|query)$"
FILE_NAME = r"\.[A-Za-z]\w{1,3}$"
MOST_ROWS_A_GROUP = 20  # on average; with more, a column such as "name" holds kinds of things


def find_roles(table: Table, others: pa.Table, has_features: bool) -> dict[str, str]:
    """The heading for each role. ``others`` are the columns that aren't features."""
    headed: dict[str | None, list[str]] = {}
    for name in others.column_names:
        headed.setdefault(role_of(name), []).append(name)
    roles: dict[str, str] = {}
    for role in ("labels", "split", "group"):
        if role in headed:
            roles[role] = min(headed[role], key=lambda name: _preference(name, role))
    free = [name for name in others.column_names if role_of(name) in (None, "ids")]
    roles = _ids_and_group(table, others.select(free), "group" in roles) | roles
    if has_features and not table.has_header:
        unused = [name for name in free if name not in roles.values()]
        roles |= _by_their_values(others.select(unused))
    return roles


def _preference(heading: str, role: str) -> tuple[bool, bool]:
    return plain(heading) != role, plain(heading) != "label"


def _ids_and_group(table: Table, columns: pa.Table, has_group: bool) -> dict[str, str]:
    scalars = [field.name for field in columns.schema if not pa.types.is_nested(field.type)]
    distinct = {}
    candidates = [name for name in scalars if role_of(name) or name in table.index]
    first = table.schema.names[0]
    if first in scalars and first not in candidates and _holds_row_names(table, columns[first]):
        candidates.insert(0, first)
    images = [name for name in scalars if _names_images(table, name, columns[name])]
    for name in {*candidates, *images}:
        distinct[name] = n_distinct(cell_texts(columns[name]))

    n_rows = columns.num_rows
    candidates.sort(key=lambda n: (plain(n) in POSITIONS, plain(n) != "id", n not in table.index))
    # Ids that must not repeat are taken even if they do, and are refused with the repeated one.
    strict = [name for name in candidates if plain(name) in ROW_IDS or not table.has_header]
    strict = [name for name in strict if name not in images]
    ids = next((name for name in candidates if distinct[name] == n_rows or name in strict), None)
    has_own_ids = ids is not None and plain(ids) not in POSITIONS
    groups = images if has_own_ids else images + candidates
    groups = [name for name in groups if name != ids and plain(name) not in POSITIONS]
    groups = [name for name in groups if distinct[name] < n_rows and _is_full(columns[name])]
    groups = [n for n in groups if n in images or distinct[n] * MOST_ROWS_A_GROUP >= n_rows]

    roles = {}
    if ids is None and not groups:
        # With gaps a column is no group, and without it rows would be paired by position.
        gapped = (name for name in candidates if not _is_full(columns[name]))
        ids = next((name for name in gapped if plain(name).endswith("_id")), None)
    if ids is not None:
        roles["ids"] = ids
    if groups and not has_group:
        roles["group"] = groups[0]
        if not has_own_ids and distinct[groups[0]] > 0.9 * n_rows:
            warn(
                f"{table.file} repeats only {n_rows - distinct[groups[0]]} of its values of "
                f"{groups[0]}. That makes the column the group, and rows are not joined by it. If "
                "it holds ids, give each row its own."
            )
    return roles


def _is_full(cells: pa.ChunkedArray) -> bool:
    return not pc.any(pc.equal(cell_texts(cells), "")).as_py()


def _names_images(table: Table, name: str, cells: pa.ChunkedArray) -> bool:
    if table.has_header:
        return OF_AN_IMAGE.fullmatch(plain(name)) is not None
    return bool(pc.all(pc.match_substring_regex(cells, FILE_NAME)).as_py())


def _holds_row_names(table: Table, cells: pa.ChunkedArray) -> bool:
    """Whether a first column that no heading explains holds ids."""
    if not table.is_text or len(table.schema) < 2:
        return False
    head = cells[:60]
    return bool(len(head.unique()) > 0.9 * len(head))


def _by_their_values(columns: pa.Table) -> dict[str, str]:
    """Without a header, the last text column with few distinct values is the labels."""
    roles = {}
    for name, column in zip(columns.column_names, columns.columns, strict=True):
        cells = filled(column) if is_string(column.type) else []
        if not len(cells):
            continue
        if pc.all(pc.match_substring_regex(cells, SPLIT_VALUES)).as_py():
            roles["split"] = name
        elif len(pc.unique(cells)) <= len(cells) / 2:
            roles["labels"] = name
    return roles
