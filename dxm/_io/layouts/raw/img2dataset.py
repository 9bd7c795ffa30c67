"""img2dataset's folders and shards. A table beside each lists the downloads, failed ones too."""

from pathlib import Path

from dxm._io.formats.arrow_tables import open_parquet
from dxm._io.layouts.raw import image_folders, shards
from dxm._io.layouts.raw.plan import ItemPlan, SourceFiles
from dxm._io.variable import explained

LOG_COLUMNS = {"key", "status", "error_message"}
SUCCESS = "success"


def plan(source: SourceFiles) -> ItemPlan | None:
    logs = [path for path in source.files if _is_log(path, source)]
    if not logs:
        return None
    found = shards.plan(source) or image_folders.plan(source, by_class=False)
    if found is None:
        return None
    statuses = []
    for path in logs:
        log = open_parquet(path, source.shown(path))
        statuses += log.read(["status"])["status"].to_pylist()
        found.used |= {path, path.with_name(f"{path.stem}_stats.json")}
    successes = statuses.count(SUCCESS)
    found.failed_downloads = len(statuses) - successes
    if successes != (n_images := len(found.listings[0])):
        found.notes.append(f"The tables list {successes} downloads, but {n_images} are there.")
    return found


def _is_log(path: Path, source: SourceFiles) -> bool:
    if path.suffix != ".parquet" or not source.is_folder:
        return False
    if not path.with_suffix("").is_dir() and not path.with_suffix(".tar").is_file():
        return False
    with explained(source.shown(path), "a table"):
        log = open_parquet(path, source.shown(path))
    return set(log.schema.names) >= LOG_COLUMNS
