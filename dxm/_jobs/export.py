"""Writing an index's rows as a Parquet table, for other tools."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dxm._data.directions import EncodingKey
from dxm._data.metadata import as_native, kind_of, without_empty_columns
from dxm._errors import InputError, warn
from dxm._estimator.gallery import as_stored, inner_product_form
from dxm._estimator.terms import RowMap
from dxm._plugins.methods import MethodLike
from dxm._plugins.stored_model import model_for_ranking
from dxm._runtime.rows import ranges
from dxm._store.arrays import CHUNK_VALUES
from dxm._store.files import Location, local_path
from dxm._store.manifests import IndexManifest, Segment
from dxm._store.plain_files import refuse_overlap, whole_file
from dxm._store.row_table import Concatenation, concat
from dxm._store.store import Store, again_if_replaced, open_store


@again_if_replaced
def export(
    index: Location, output: Location, *, method: MethodLike | None = None
) -> dict[str, Any]:
    """Write the rows of an index, or a run's gallery, as a Parquet file.

    The columns are ``id``, ``labels``, the metadata, and float32 vectors named after each modality.
    A method whose queries differ from its items also has columns such as ``image->text``.

    Returns the number of ``samples``, the width of each column of ``vectors``, and whether their
    ``inner_product`` is the method's score.

    Parameters
    ----------
    method
        The class of a method of your own that has its own score, and isn't installed.

    Examples
    --------
    >>> import dxm
    >>> _ = dxm.run(digits, "runs/cca", "cca")
    >>> facts = dxm.export("runs/cca", "digits.parquet")
    >>> facts["samples"], facts["inner_product"]
    (449, True)
    """
    if local_path(output).suffix.lower() != ".parquet":
        raise InputError(f"An index is exported as Parquet, so {output} must end in .parquet.")
    store = open_store(index, IndexManifest)
    refuse_overlap(output, [index])
    manifest = store.manifest
    rows = concat(manifest.searched_segments)
    # A run's gallery has no vectors as queries, though rows that were appended to it have.
    keys = [key for key in rows.encodings if not any(_lacks(s, key) for s in rows.parts)]
    widths = {key: rows.encodings[key].vectors.shape[1] for key in keys}
    form = _form(store, widths, method)
    if form is None:
        warn(
            f"The score of this {manifest.method} is no inner product, so a tool that ranks "
            "these vectors by one gives other hits than `dxm search`."
        )
    facts = {
        "method": manifest.method,
        "synthetic": manifest.synthetic,
        "samples": len(rows),
        "vectors": widths,
        "inner_product": form is not None,
    }
    table = without_empty_columns(rows.read_metadata())
    headings = _headings(table.column_names, ["id", "labels", *widths])
    metadata = {headings[name]: as_native(table[name], kind_of(table[name])) for name in headings}
    fields = {"id": pa.string(), "labels": pa.list_(pa.string())}
    fields |= {headings[name]: metadata[headings[name]].type for name in table.column_names}
    fields |= {key: _vector_type(rows, key, width) for key, width in widths.items()}
    schema = pa.schema(fields, metadata={"dxm": json.dumps(facts)})
    with whole_file(output) as path, pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for segment, span in rows.spans():
            own = {heading: column[span] for heading, column in metadata.items()}
            for block in _blocks(segment, widths, own, form or as_stored):
                writer.write_table(_in_schema(block, schema))
    return facts


def _lacks(segment: Segment, key: str) -> bool:
    return EncodingKey.parse(key).modality in segment.encodings and key not in segment.encodings


def _form(
    store: Store[IndexManifest], widths: dict[str, int], method: MethodLike | None
) -> RowMap | None:
    manifest = store.manifest
    directions = {
        (source, target): (
            widths.get(str(EncodingKey(source, target)), widths[target]),
            widths[target],
        )
        for source in manifest.modalities
        for target in manifest.modalities
        if source != target and target in widths
    }
    return inner_product_form(model_for_ranking(store, method).load(), directions)


def _headings(names: list[str], taken: list[str]) -> dict[str, str]:
    """A column of metadata that has the name of one of dxm's own gets a prefix."""
    headings = {name: name for name in names if name not in taken}
    for name in names:
        heading = name
        while name not in headings:
            heading = f"metadata.{heading}"
            if heading not in headings.values():
                headings[name] = heading
    return headings


def _vector_type(rows: Concatenation[Segment], key: str, width: int) -> pa.DataType:
    """Many readers of Parquet fail on a null in a column of lists of one length."""
    has_gaps = rows.absent_or_filled(EncodingKey.parse(key).modality).read().any()
    return pa.list_(pa.float32(), -1 if has_gaps else width)


def _blocks(
    segment: Segment, widths: dict[str, int], metadata: dict[str, pa.ChunkedArray], form: RowMap
) -> Iterator[dict[str, Any]]:
    labels = segment.read_labels()
    step = max(CHUNK_VALUES // sum(widths.values()), 1)
    for start, stop in ranges(len(labels), step):
        block = {
            "id": pa.array(segment.ids.read(start, stop)),
            "labels": pa.array([labels.names(row) for row in range(start, stop)]),
        }
        block |= {heading: column[start:stop] for heading, column in metadata.items()}
        for key in widths.keys() & segment.encodings.keys():
            vectors = form(segment.encodings[key].vectors.read(start, stop))
            marks = segment.absent.get(EncodingKey.parse(key).modality)
            block[key] = _as_lists(vectors, marks and marks.read(start, stop))
        yield block


def _as_lists(vectors: np.ndarray, absent: Any) -> pa.Array:
    mask = None if absent is None else pa.array(absent)
    values = pa.array(vectors.astype(np.float32).ravel())
    return pa.FixedSizeListArray.from_arrays(values, vectors.shape[1], mask=mask)


def _in_schema(block: dict[str, Any], schema: pa.Schema) -> pa.Table:
    n_rows = len(block["id"])
    columns = [
        block[field.name].cast(field.type, safe=False)
        if field.name in block
        else pa.nulls(n_rows, field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)
