"""Dates, lists and whole numbers keep their meaning from any source to any condition."""

import csv
import datetime
import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from archives import Grey
from PIL import Image

import dxm

pytestmark = pytest.mark.filterwarnings("ignore:There is no t", "ignore:No .* has", "ignore:No row")

DAYS = [(2010, 1, 13), (2015, 5, 6), (2015, 6, 5), (2019, 12, 1)]
MOMENTS = [datetime.datetime(*day, 14, 30) for day in DAYS]
DATE_FORMS = [
    *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%Y/%m/%d"),
    *("%d %b %Y", "%B %d, %Y", "%d-%b-%Y", "%a, %d %b %Y %H:%M:%S +0100", "%a %b %d %H:%M:%S %Y"),
    *("%Y:%m:%d %H:%M:%S", "%Y:%m:%d %H:%M:%S.25-08:00", "%Y-%m-%dT%H:%M:%SZ", "%Y年%m月%d日"),
    "%b %d, %Y, %I:%M:%S\u202f%p UTC",
]
KEYWORDS = [["beach", "family"], ["beach"], ["private", "family"], ["new york"]]
LIST_FORMS = {
    "json": json.dumps,
    "python": repr,
    "numpy": lambda entries: repr(entries).replace(",", ""),
    "semicolons": "; ".join,
    "bars": "|".join,
    "tags": ", ".join,
}
BIG = 2**53 + 1
COLUMNS = {
    **{f"day {n}": [m.strftime(form) for m in MOMENTS] for n, form in enumerate(DATE_FORMS)},
    **{name: list(map(form, KEYWORDS)) for name, form in LIST_FORMS.items()},
    "compact": [moment.strftime("%Y%m%d") for moment in MOMENTS],
    "either": ["01/02/2010", "05/06/2015", "06/05/2015", "12/01/2019"],
    "both": ["13/01/2010", "01/13/2010", "06/05/2015", "12/01/2019"],
    "short": [moment.strftime("%d/%m/%y") for moment in MOMENTS],
    "vague": ["2010-01-13", "2015", "June 2015", "2019-12-01"],
    "blank": ["2010:01:13 10:00:00", "0000:00:00 00:00:00", "", "2019:12:01 10:00:00"],
    "zoned": ["2015-06-01T23:30-02:00", "2015-06-02T00:30+02:00", "", ""],
    "year": ["1949", "c. 1950", "1950", "1951"],
    "place": ["Paris", "Paris, Texas", "Oslo", "Rome"],
    "geo": ['{"lat": 1}', '{"lat": 2}', "", ""],
    "created": ["1263340800", "1430870400", "1433462400", "1575158400"],
    "serial": [str(BIG), str(BIG - 1), "", "2015"],
    "hash": [str(2**64 + 1), str(2**64), "1", "2"],
    "price": ["12,5", "1.234,5", "7", ""],
    "pages": ["1.200", "950", "12.000", ""],
    "class_ids": ["1,200", "2", "3,1", "12"],
    "mood": ["calm", "Calm", "wild", ""],
}


def imported(folder, name, columns, suffix=".csv"):
    """Synthetic rows with the ids in ``name``."""
    vectors = [[1.0 + row, 0.5] for row in range(len(name))]
    columns = {"id": list(name), "image": vectors, "text": vectors} | columns
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    path = folder / f"{name}{suffix}"
    if suffix == ".parquet":
        pq.write_table(pa.table(columns), path)
    elif suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", newline="", encoding="utf-8") as out:
            writer = csv.DictWriter(out, list(columns))
            writer.writeheader()
            writer.writerows(rows)
    return dxm.import_dataset(path, folder / name, test_size=0)


def indexed(folder, *datasets):
    dxm.fit(datasets[0], folder / "model", "cosine")
    for number, data in enumerate(datasets):
        dxm.index(folder / "model", data, folder / "index", append=number > 0)
    return folder / "index"


def items(index, where=None):
    opened = dxm.open_index(index) if isinstance(index, Path) else index
    return {item["id"]: item["metadata"] for item in opened.browse("image", where=where).items}


def meeting(index, where):
    return "".join(items(index, where))


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("values")
    return indexed(folder, imported(folder, "abcd", COLUMNS))


@pytest.fixture(scope="module")
def opened(archive):
    with dxm.open_index(archive) as index:
        yield index


@pytest.fixture(scope="module")
def kinds(archive):
    return dxm.info(archive)["metadata"]


@pytest.mark.parametrize("key", [*(f"day {n}" for n in range(len(DATE_FORMS))), "compact"])
def test_dates_are_compared_as_dates(opened, kinds, key):
    assert meeting(opened, f"{key}>=2015-06-01") == "cd"
    assert meeting(opened, f"{key}=2015") == "bc"
    assert meeting(opened, f"{key}!=2015-05-06") == "acd"
    assert meeting(opened, f"{key}<13 May 2015") == "ab"
    assert kinds[key] == ("integer" if key == "compact" else "date")


@pytest.mark.parametrize("key", LIST_FORMS)
def test_a_list_meets_a_condition_by_its_entries(opened, kinds, key):
    assert meeting(opened, f"{key}=beach") == "ab"
    assert meeting(opened, f"{key}!=family") == "bd"
    assert meeting(opened, f"{key}=york") == ""
    assert [cells[key] for cells in items(opened).values()] == KEYWORDS
    assert kinds[key] == "list"


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("either>=2015", "bcd"),
        ("vague=2015", "bc"),
        ("vague>2016-06-10", "d"),
        ("blank<2015", "a"),
        ("blank=null", "bc"),
        ("zoned=2015-06-01", "a"),
        ("zoned<2015-06-02T00:00Z", "b"),
        ("year='1950'", "c"),
        ("place='Paris'", "a"),
        ("place!=Oslo", "abd"),
        ("geo!=null", "ab"),
        (f"serial={BIG}", "a"),
        (f"serial<{BIG}.0", "bd"),
        (f"hash>{2**64}", "a"),
        ("price>10", "ab"),
        ("class_ids!=1", "bd"),
        ("Pages>1000", "ac"),
        ("mood!='calm'", "bc"),
    ],
)
def test_what_can_be_decided_is(opened, where, ids):
    assert meeting(opened, where) == ids


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("either>=2015-06-01", "'01/02/2010'.* the day or the month first"),
        ("both!=2015-06", "'06/05/2015'.* the day or the month first"),
        ("short>=2015", "two digits"),
        ("short!=2015-06-05", "two digits"),
        ("vague>=2015-06-10", "'2015'.* less exact"),
        ("day 0>=05/06/2015", "Write a date as"),
        ("day 0>2015-06-01T10:00Z", "no time zone"),
        ("year>=1950", "'c. 1950'. That is no number"),
        ("year!=1950", "'c. 1950'. That is no number"),
        ("year=1950", "year='1950'"),
        ("place>M", "have an order"),
        ("place!=Texas", "one text or a list"),
        ("mood!=calm", "'Calm'. That may be the same word"),
        ("geo>1", "records"),
        ("geo!='x'", "records"),
        ("created>=2015", "not years"),
        ("json!=beach; family", "one entry"),
    ],
)
def test_what_cannot_be_decided_is_refused_and_removes_nothing(archive, where, cause):
    with pytest.raises(dxm.InputError, match=cause):
        dxm.remove(archive, where=where)
    assert dxm.info(archive)["samples"] == 4


def test_cells_that_cannot_be_read_stay_as_they_were_written(archive):
    for key in ("either", "short", "year", "place", "geo", "hash"):
        assert [cells[key] or "" for cells in items(archive).values()] == COLUMNS[key]
    assert items(archive)["a"]["day 12"] == "2010-01-13 14:30:00.25-08:00"


def test_other_programs_get_their_own_types(archive):
    dxm.export(archive, archive.parent / "out.parquet")
    table = pq.read_table(archive.parent / "out.parquet")
    assert table["day 0"].to_pylist() == [moment.date() for moment in MOMENTS]
    assert table["day 11"].to_pylist() == MOMENTS
    assert table["day 9"][0].as_py().isoformat() == "2010-01-13T14:30:00+01:00"
    assert table["bars"].to_pylist() == KEYWORDS
    assert table["serial"].to_pylist() == [BIG, BIG - 1, None, 2015]
    frame = dxm.open_dataset(archive.parent / "abcd")["train"].metadata
    assert list(frame["day 1"] >= pd.Timestamp(2015, 6, 1)) == [False, False, True, True]
    assert list(frame["python"]) == KEYWORDS
    assert list(frame["serial"]) == [BIG, BIG - 1, None, 2015]


def test_sources_that_spell_a_column_differently_share_an_index(tmp_path):
    british = {"taken": ["13/01/2010", "05/06/2015"], "keywords": ["beach; family", "city"]}
    american = {"taken": ["01/13/2010", "05/06/2015"], "keywords": ["beach", "city"]}
    arrow = {"taken": MOMENTS[2:], "keywords": [["beach"], []]}
    index = indexed(
        tmp_path,
        imported(tmp_path, "ab", british | {"serial": [BIG, 1], "year": [2015, 2016]}),
        imported(tmp_path, "cd", american | {"serial": [0.5, 2], "year": [2015.0, None]}, ".jsonl"),
        imported(tmp_path, "ef", arrow | {"year": [2017.0, float("nan")]}, ".parquet"),
    )
    kinds = dxm.info(index)["metadata"]
    assert (kinds["taken"], kinds["keywords"], kinds["year"]) == ("date", "list", "integer")
    assert meeting(index, f"serial={BIG - 1}") == ""
    assert meeting(index, f"serial={BIG}") == "a"
    assert meeting(index, "keywords=beach") == "ace"
    # The rows that showed whether the day comes first leave.
    assert dxm.remove(index, where="taken=2010")["removed"] == 2
    assert meeting(index, "taken=2015-06-05") == "be"
    assert dxm.remove(index, where="keywords!=beach")["removed"] == 3
    assert repr(items(index)["e"]["year"]) == "2017"


def test_headings_that_differ_in_case_are_one_key(tmp_path):
    first = imported(tmp_path, "ab", {"Taken": ["13 Jan 2010", "5 Jun 2015"]})
    index = indexed(tmp_path, first, imported(tmp_path, "cd", {"taken": MOMENTS[2:]}))
    assert meeting(index, "taken>=2015") == "bcd"
    assert dxm.remove(index, where="taken=null")["removed"] == 0


@pytest.mark.parametrize("other", [2015.0, 0.5, 2**64])
def test_json_keeps_every_digit(tmp_path, other):
    index = indexed(tmp_path, imported(tmp_path, "abc", {"n": [BIG, BIG - 1, other]}, ".jsonl"))
    assert meeting(index, f"n={BIG}") == "a"
    assert int(items(index)["a"]["n"]) == BIG


@pytest.mark.parametrize("suffix", [".json", ".supplemental-metadata.json"])
def test_takeout_has_its_dates_in_records(tmp_path, suffix):
    (tmp_path / "album").mkdir()
    for row, moment in enumerate(MOMENTS):
        Image.new("RGB", (32, 32), (60 * row, 0, 0)).save(tmp_path / "album" / f"{row}.jpg")
        seconds = int(moment.replace(tzinfo=datetime.UTC).timestamp())
        taken = {"timestamp": str(seconds), "formatted": moment.strftime("%d.%m.%Y, %H:%M:%S UTC")}
        about = {"title": f"{row}.jpg", "description": "red", "photoTakenTime": taken}
        (tmp_path / "album" / f"{row}.jpg{suffix}").write_text(json.dumps(about))
    data = dxm.extract(
        tmp_path / "album",
        tmp_path / "data",
        image_encoder=Grey,
        columns={"text": "none"},
        test_size=0,
    )
    taken = data["train"].metadata["photoTakenTime"]
    assert list(taken) == [moment.replace(tzinfo=datetime.UTC) for moment in MOMENTS]


def test_a_store_of_format_2_has_types_too(tmp_path):
    """It was written by dxm 0.2.0, from these columns of ``COLUMNS``."""
    shutil.unpack_archive(Path(__file__).parents[1] / "released" / "untyped.zip", tmp_path)
    index = tmp_path / "index"
    assert dxm.info(index)["format_version"] == 2
    kinds = {"day 0": "date", "python": "list", "semicolons": "list", "year": "text"}
    assert dxm.info(index)["metadata"] == kinds
    assert meeting(index, "day 0>=2015-06-01") == "cd"
    hit = dxm.search(index, source="text", rows=1, top=1).results[0]["hits"][0]
    assert (hit["metadata"]["day 0"], hit["metadata"]["semicolons"]) == ("2015-05-06", ["beach"])
    assert dxm.remove(index, where="python!=beach")["removed"] == 2
    dxm.remove(index, ids="a")
    assert meeting(index, "day 0=2015-05-06") == "b"


def test_a_long_number_beside_features_keeps_every_digit(tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("image", "text"):
        (tmp_path / "in" / f"{name}.csv").write_text("id,a,b\nx,0.5,1\ny,1.5,2\nz,2.5,4\n")
    (tmp_path / "in" / "posts.csv").write_text(f"id,post\nx,{BIG}\ny,{BIG + 2}\nz,7\n")
    data = dxm.import_dataset(tmp_path / "in", tmp_path / "data", test_size=0)
    assert list(data["train"].metadata["post"]) == [BIG, BIG + 2, 7]
