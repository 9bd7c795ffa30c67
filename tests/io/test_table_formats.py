"""Cutting tables of every format into the right cells."""

import gzip
import json
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import dxm
from dxm._io.formats.tables import open_table
from dxm._io.variable import ReadOptions

FRAME = pd.DataFrame(
    {
        "image": ["a.jpg", "b.jpg", "c.jpg", "d.jpg", "e.jpg"],
        "caption": ['"Stop" sign', "two\nlines", 'a 42" screen, flat', "a\ttab", "2020-01-02"],
        "label": ["sign", "poem", "screen", "poem", "sign"],
    }
)


def opened(path, text=None):
    if text is not None:
        path.write_text(text)
    return open_table(path, ReadOptions(), lambda cell: cell.lower() in FRAME.columns, str(path))


WRITERS = {
    "a.csv": lambda path: FRAME.to_csv(path, index=False),
    "a.tsv": lambda path: FRAME.to_csv(path, index=False, sep="\t"),
    "a.txt": lambda path: FRAME.to_csv(path, index=False, sep="|"),
    "b.csv": lambda path: FRAME.to_csv(path, index=False, sep=";", quoting=1),
    "a.csv.gz": lambda path: path.write_bytes(gzip.compress(FRAME.to_csv(index=False).encode())),
    "a.parquet": FRAME.to_parquet,
    "a.feather": lambda path: pyarrow.feather.write_feather(FRAME, path),
    "a.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "a.json": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "a.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_cells(tmp_path, monkeypatch, name):
    monkeypatch.setattr("dxm._io.formats.lines.BLOCK_LINES", 2)
    WRITERS[name](tmp_path / name)
    table = opened(tmp_path / name)
    assert table.read().to_pydict() == FRAME.to_dict("list")
    assert table.read(["label", "image"]).column_names == ["label", "image"]


def test_a_place_counts_titles_blank_lines_and_line_breaks(tmp_path):
    table = opened(tmp_path / "a.csv", "Our pictures\n\n" + FRAME.to_csv(index=False))
    assert table.place(2) == f"{tmp_path / 'a.csv'}, line 7"


@pytest.mark.parametrize("last", ['is 42"', "is wide"])
def test_an_open_quote_between_tabs_is_part_of_its_cell(tmp_path, last):
    captions = ['"A dog', '"Stop" sign', "a cat", last, "an owl"]
    rows = [f"{row}.jpg\t{caption}\tx" for row, caption in enumerate(captions)]
    table = opened(tmp_path / "a.tsv", "\n".join(["image\tcaption\tlabel", *rows]))
    assert table.read()["caption"].to_pylist() == captions


def test_an_open_quote_between_tabs_may_close_rows_later(tmp_path):
    table = opened(tmp_path / "a.tsv", 'image\tcaption\na.jpg\t"A dog\nb.jpg\tis 42"\n')
    assert table.read()["caption"].to_pylist() == ['"A dog', 'is 42"']


@pytest.mark.parametrize("last", ['is 42"', "is wide", '"wide, flat"'])
def test_an_open_quote_between_commas_is_refused(tmp_path, last):
    text = f'image,caption,label\na.jpg,"A dog,x\nb.jpg,a cat,y\nc.jpg,{last},x\n'
    with pytest.raises(dxm.InputError, match=r"line 2, .* quotation mark"):
        opened(tmp_path / "a.csv", text).read()


def test_lines_that_might_be_rows_are_joined_with_a_warning(tmp_path):
    table = opened(tmp_path / "a.csv", 'image,caption\na.jpg,"A dog\nruns, fast"\n')
    with pytest.warns(dxm.DxmWarning, match="read as one row"):
        assert table.read()["caption"].to_pylist() == ["A dog\nruns, fast"]


def test_spaces_before_quotes_short_rows_and_repeated_headings(tmp_path):
    table = opened(tmp_path / "a.csv", 'image, tag, tag\na.jpg, "x, y" , z\nb.jpg\n')
    expected = {"image": ["a.jpg", "b.jpg"], "tag": ["x, y", ""], "tag.1": ["z", ""]}
    assert table.read().to_pydict() == expected


def test_a_folder_keeps_its_partitions_its_order_and_late_columns(tmp_path):
    (tmp_path / "split=train").mkdir()
    (tmp_path / "_SUCCESS").touch()
    pq.write_table(pa.table({"a": [2]}), tmp_path / "split=train/part-2.parquet")
    pq.write_table(pa.table({"a": [10], "b": ["x"]}), tmp_path / "split=train/part-10.parquet")
    expected = {"a": [2, 10], "b": [None, "x"], "split": ["train", "train"]}
    assert opened(tmp_path).read().to_pydict() == expected


def test_a_json_fault_names_its_line(tmp_path):
    text = "\n".join(json.dumps({"a": value}) for value in (1, 2, "x"))
    with pytest.raises(dxm.InputError, match="line 3"):
        opened(tmp_path / "a.jsonl", text)


def test_a_workbook_without_its_library_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(dxm.InputError, match=r"\.\[formats\]"):
        opened(tmp_path / "a.xlsx", "")


def test_a_workbook_is_read_from_its_fullest_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["Our pictures"]}).to_excel(book, sheet_name="Notes", index=False)
        FRAME.to_excel(book, sheet_name="Pairs", index=False)
    with pytest.warns(dxm.DxmWarning, match="Left out: Notes"):
        assert opened(tmp_path / "a.xlsx").read().to_pydict() == FRAME.to_dict("list")


def test_nan_in_json_is_a_missing_value(tmp_path):
    table = opened(tmp_path / "a.jsonl", '{"a": NaN, "b": "NaN"}\n{"a": 1.5, "b": NaN}')
    assert table.read().to_pydict() == {"a": [None, 1.5], "b": ["NaN", None]}
