"""Whether importing ten times the rows takes ten times as long, in the same memory.

    python benchmarks/importing.py [--rows N] [--work FOLDER] [FORMAT ...]

Every import runs in a process of its own. Its time leaves out the start of Python.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import machine

# isort: split
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

WIDTHS = {"image": 128, "text": 64}
BLOCK_ROWS = 10_000
#: Linux's VmHWM starts afresh in a new program, where ru_maxrss keeps its parent's peak.
IMPORT = """
import json, pathlib, sys, time
from dxm import import_dataset

started = time.perf_counter()
data = import_dataset(sys.argv[1], sys.argv[2])
seconds = time.perf_counter() - started
peak = pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
print(json.dumps([sum(map(len, data.values())), seconds, 1024 * int(peak)]))
"""


def blocks(n_rows):
    """Ids, labels and each modality's features, a block of rows at a time."""
    rng = np.random.default_rng(0)
    for start in range(0, n_rows, BLOCK_ROWS):
        rows = range(start, min(start + BLOCK_ROWS, n_rows))
        features = {name: rng.random((len(rows), width), "f4") for name, width in WIDTHS.items()}
        yield [f"item{row}" for row in rows], rng.integers(20, size=len(rows)), features


def write_tables(tables, open_writer):
    first = next(tables)
    with open_writer(first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def write_parquet(folder, n_rows):
    def tables():
        for ids, labels, features in blocks(n_rows):
            columns = {"id": ids, "label": labels}
            for name, matrix in features.items():
                columns[name] = pa.FixedSizeListArray.from_arrays(matrix.ravel(), WIDTHS[name])
            yield pa.table(columns)

    path = folder / "pairs.parquet"
    write_tables(tables(), lambda schema: pq.ParquetWriter(path, schema))
    return path


def write_csv(folder, n_rows):
    def tables(name):
        for ids, labels, features in blocks(n_rows):
            columns = {f"f{number}": values for number, values in enumerate(features[name].T)}
            yield pa.table({"id": ids, **columns, "label": labels})

    for name in WIDTHS:
        path = folder / f"{name}.csv"
        write_tables(tables(name), lambda schema, path=path: pyarrow.csv.CSVWriter(path, schema))
    return folder


def write_shards(folder, n_rows):
    for number, (_, _, features) in enumerate(blocks(n_rows)):
        for name, matrix in features.items():
            (folder / name).mkdir(exist_ok=True)
            np.save(folder / name / f"{name}_{number}.npy", matrix)
    return folder


WRITERS = {"parquet": write_parquet, "csv": write_csv, "shards": write_shards}


def measure(form, n_rows, work):
    """Seconds, and the peak of resident memory in bytes."""
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        folder = Path(scratch) / "source"
        folder.mkdir()
        source = WRITERS[form](folder, n_rows)
        command = [sys.executable, "-c", IMPORT, source, Path(scratch) / "data"]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    imported, seconds, peak = json.loads(output)
    if imported != n_rows:
        sys.exit(f"{form}: {imported} of {n_rows} rows were imported")
    return seconds, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=", ".join(WRITERS))
    parser.add_argument("--rows", type=int, default=100_000, help="the smaller number of rows")
    parser.add_argument("--work", type=Path, help="a folder with room for the files")
    options = parser.parse_args()
    machine.describe("pyarrow")
    results = []
    for form in options.formats or WRITERS:
        seconds, peak = measure(form, options.rows, options.work)
        more_seconds, more_peak = measure(form, 10 * options.rows, options.work)
        times = [f"{seconds:.1f}", f"{more_seconds:.1f}", f"{more_seconds / seconds:.1f}"]
        memory = [f"{peak / 1e6:.0f}", f"{more_peak / 1e6:.0f}", f"{more_peak / peak:.2f}"]
        results.append([form, *times, *memory])
    sizes = [f"{options.rows:,} rows", f"{10 * options.rows:,} rows"]
    header = [*(f"Seconds, {size}" for size in sizes), "Ratio"]
    header += [*(f"Peak MB, {size}" for size in sizes), "Ratio"]
    machine.table(["Format", *header], results)


if __name__ == "__main__":
    main()
