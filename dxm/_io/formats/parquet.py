"""Parquet: a column for each feature, or a column of lists for each modality."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dxm._errors import InputError
from dxm._io.formats.columns import roles_of, spooled, table_variables
from dxm._io.label_values import as_text
from dxm._io.variable import ReadOptions, Variable
from dxm._store.arrays import rows_per_chunk


def read_parquet(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    import pyarrow.dataset
    from pyarrow import types

    table = pyarrow.dataset.dataset(path, format="parquet")

    def is_numeric(kind: pyarrow.DataType) -> bool:
        return types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)

    def scalars(names: list[str]) -> Iterator[np.ndarray]:
        for batch in (
            table.to_batches(names, batch_size=16 * rows_per_chunk(16 * len(names)))
            if names
            else ()
        ):
            yield np.column_stack(
                [
                    column.cast(pyarrow.float64(), safe=False).to_numpy(zero_copy_only=False)
                    for column in batch.columns
                ]
            )

    def lists(name: str, width: int) -> Iterator[np.ndarray]:
        start = 0
        for batch in table.to_batches([name], batch_size=rows_per_chunk(width)):
            lengths = batch[0].value_lengths().fill_null(0).to_numpy()
            for row in np.flatnonzero(lengths != width):
                raise InputError(
                    f"{file}:{name} has {lengths[row]} values at row {start + row} (from 0), but "
                    f"{width} at row 0."
                )
            yield batch[0].flatten().to_numpy(zero_copy_only=False).reshape(len(batch), width)
            start += len(batch)

    numeric, texts, matrices = [], [], {}
    roles = roles_of(table.schema.names, [is_numeric(column.type) for column in table.schema])
    for column, role in zip(table.schema, roles, strict=True):
        name = column.name
        holds_lists = types.is_nested(column.type) and is_numeric(
            getattr(column.type, "value_type", pyarrow.null())
        )
        if is_numeric(column.type) and not role:
            numeric.append(name)
        elif holds_lists and not role:
            width = max(
                len(next(iter(table.head(1, columns=[name])[0].to_pylist()), None) or ()), 1
            )
            single = types.is_float32(column.type.value_type)
            matrices[name] = spooled(
                lists(name, width), width, reading, np.float32 if single else np.float64
            )
        elif (
            role
            or types.is_string(column.type)
            or types.is_large_string(column.type)
            or types.is_dictionary(column.type)
        ):
            values = table.to_table([name])[0].to_pylist()
            if holds_lists and _are_marks(values):
                matrices[role or name] = np.array(values)
            else:
                texts.append(
                    (
                        name,
                        role,
                        [
                            ";".join(map(as_text, v)) if isinstance(v, list) else as_text(v)
                            for v in values
                        ],
                    )
                )
    return table_variables(
        file, spooled(scalars(numeric), len(numeric), reading), numeric, texts, matrices
    )


def _are_marks(lists: list[list[float] | None]) -> bool:
    """Lists of labels are multi-hot if they are all as long, and hold only 0 and 1."""
    lengths = {len(row or ()) for row in lists}
    return (
        len(lengths) == 1
        and lengths.pop() > 1
        and {x for row in lists for x in row or ()} <= {0, 1}
    )
