import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dxm
from dxm._index.conditions import rows_meeting
from dxm._store.store import open_store

pytestmark = pytest.mark.filterwarnings("ignore:There is no t")


def moment(*parts):
    return datetime.datetime(*parts)


FIRST = {
    "id": ["a", "b", "c", "d"],
    "labels": [["bus"], ["bus", "car"], ["car"], []],
    "year": [1989, 1990, None, 2001],
    "lens": [1.5, 50.0, None, 0.1],
    "public": [True, False, None, True],
    "place": ["Köln", "Oslo", None, "null"],
    "taken": [moment(2020, 5, 17), moment(2020, 5, 17, 14, 30), moment(2021, 1, 1), None],
    "box": ["9", "10", "lost", "007"],
    "size<mm>": [1, 2, 3, 2**62 + 1],
}
LATER = {"id": ["e", "f"], "year": [1990.5, 1970.0], "roll": ["x", "y"]}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Synthetic. The later rows have other columns, no labels, and years with a fraction."""
    folder = tmp_path_factory.mktemp("archive")
    rng = np.random.default_rng(0)
    for name, columns, split in (("first", FIRST, "train"), ("later", LATER, "test")):
        n_rows = len(columns["id"])
        vectors = {m: rng.normal(size=(n_rows, 3)).tolist() for m in ("image", "text")}
        table = pa.table(columns | vectors | {"split": [split] * n_rows})
        pq.write_table(table, folder / f"{name}.parquet")
        dxm.import_dataset(folder / f"{name}.parquet", folder / name, test_size=0)
    dxm.fit(folder / "first", folder / "model", "cosine")
    dxm.index(folder / "model", folder / "first", folder / "index")
    dxm.index(folder / "model", folder / "later", folder / "index", append=True)
    return folder / "index"


def meeting(archive, where):
    segments = open_store(archive).manifest.segments
    ids = np.concatenate([segment.ids.read() for segment in segments])
    return "".join(ids[rows_meeting(segments, where)])


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        (None, "abcdef"),
        ("year>=1990", "bde"),
        (" year < 1990.5 ", "abf"),
        ("year==1990", "b"),
        ("year!=1990", "adef"),
        ("year=null", "c"),
        (["year>1980", "year<2000", "label=bus"], "ab"),
        ("lens=0.1", "d"),
        ("lens<=1e1", "ad"),
        ("public=TRUE", "ad"),
        ("public!=true", "b"),
        ("place=Ko\u0308ln", "a"),
        ("place!=Oslo", "ad"),
        ("place=Rome", ""),
        ("place='null'", "d"),
        ("place=null", "cef"),
        ("roll!=null", "ef"),
        ("metadata.roll=x", "e"),
        ("taken=2020", "ab"),
        ("taken<=2020-05-17", "ab"),
        ("taken>2020-05-17", "c"),
        ("taken>=2020-05-17T14:30", "bc"),
        ("taken!=2020-05", "c"),
        ("box=9", "a"),
        ("box=7", ""),
        ("size<mm><3", "ab"),
        (f"size<mm>={2**62}", ""),
        (f"size<mm>>{2**62}", "d"),
        ("label=car", "bc"),
        (["label=car", "label=bus"], "b"),
        ("label!=bus", "cdef"),
        ("label=null", "def"),
        ("split=test", "ef"),
        ("split!=test", "abcd"),
        ("id=c", "c"),
        ("place~KOLN", "a"),
        ("Place ~ null", "d"),
        ("place!~köln", "bcdef"),
        ("label~BUS", "ab"),
        ("label~'bus car'", ""),
        ("split~test", "ef"),
        ("taken~2020-05", "ab"),
        ("year~1990", "be"),
        ("size<mm>~3", "c"),
        ("any~car oslo", "b"),
        ("ANY~f y", "f"),
        ("any~train", ""),
        ("roll!~x", "abcdf"),
    ],
)
def test_conditions(archive, where, ids):
    assert meeting(archive, where) == ids


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("yaer=1990", "Did you mean year. There are: year, lens, .*roll, label, split, id"),
        ("year", "KEY=VALUE.*The keys are: year"),
        ("year=", "write year=null"),
        ("year=>1990", "KEY=VALUE"),
        ("year>null", "= and != only"),
        ("year>old", "numbers from 1970.0 to 2001.0"),
        ("year>nan", "numbers from"),
        ("public=maybe", "true and false"),
        ("public>0", "true and false"),
        ("place>3", "no numbers, but texts: Köln, Oslo"),
        ("place>L", "Only numbers, and dates"),
        ("label>bus", "Only numbers, and dates"),
        ("id>=e", "Only numbers, and dates"),
        ("box>8", "'lost'. That is no number"),
        ("box>'8'", "'lost'. That is no number"),
        ("taken>May", "dates from 2020-05-17"),
        ("taken=2020-13", "dates from"),
        ("label!=buss", "no label 'buss'. There are: bus, car"),
        ("split=val", "There are: train, test"),
        ("place~?!", "no word to look for"),
        ("any~␞", "no word to look for"),
        ("place~", "no word to look for"),
        ("text~bus", "holds no captions. Words can be looked for in: any, year"),
        ("any=bus", "goes with ~ only"),
        ("ayn~bus", "Did you mean any"),
        ({"year": 1990}, "A condition is a text"),
    ],
)
def test_a_wrong_condition_is_told_what_there_is(archive, where, message):
    with pytest.raises(dxm.InputError, match=message):
        meeting(archive, where)


@pytest.mark.parametrize("named", [{"ids": "K\udcf6ln"}, {"where": "place!=K\udcf6ln"}])
def test_an_argument_in_another_encoding_is_refused(archive, named):
    with pytest.raises(dxm.InputError, match=r"K\\udcf6ln"):
        dxm.remove(archive, **named)
