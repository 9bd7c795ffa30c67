"""Opening a table of any format."""

from pathlib import Path

from dxm._io.formats.arrow_tables import open_feather, open_parquet
from dxm._io.formats.delimited_tables import open_delimited
from dxm._io.formats.headers import IsHeading
from dxm._io.formats.json_tables import open_json
from dxm._io.formats.lines import is_packed, require_few_lines
from dxm._io.formats.spreadsheets import open_spreadsheet
from dxm._io.formats.table import Table
from dxm._io.variable import ReadOptions, explained

DELIMITED = (".csv", ".tsv", ".txt", ".dat", ".csv.gz", ".tsv.gz", ".txt.gz")
PARQUET = (".parquet", ".pq")
FEATHER = (".feather", ".arrow", ".ipc")
JSON = (".jsonl", ".ndjson", ".json", ".jsonl.gz", ".ndjson.gz", ".json.gz")
SPREADSHEETS = (".xlsx",)
#: Some have two parts, so test with ``path.name.lower().endswith(TABLE_SUFFIXES)``.
TABLE_SUFFIXES = (*DELIMITED, *PARQUET, *FEATHER, *JSON, *SPREADSHEETS)


def open_table(path: Path, options: ReadOptions, is_heading: IsHeading, file: str) -> Table:
    """A folder is read as Parquet, and a file of an unknown suffix as delimited text.

    ``is_heading`` says which headings the caller knows, which helps to find the header and the
    separator. Messages call the table ``file``.
    """
    name = path.name.lower()
    with explained(file, "a table"):
        if path.is_dir() or name.endswith(PARQUET):
            return open_parquet(path, file)
        if name.endswith(FEATHER):
            return open_feather(path, file)
        if is_packed(path):
            require_few_lines(path, file)
        if name.endswith(JSON):
            return open_json(path, file, options)
        if name.endswith(SPREADSHEETS):
            return open_spreadsheet(path, file, is_heading)
        return open_delimited(path, file, options, is_heading)
