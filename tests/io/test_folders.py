"""Folders as they really are. Every picture is synthetic."""

import json
import os
import sys
import unicodedata
from pathlib import Path

import pytest
from archives import Grey, Level, everything_in, listing, photograph, picture, xmp

import dxm
from dxm._data.image_addresses import path_of
from dxm._io.layouts.raw.walking import folder_digest

pytestmark = pytest.mark.filterwarnings("ignore::dxm.DxmWarning")
THREE = [f"photos/{name}.png" for name in "abc"]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for shade, name in enumerate(THREE, 1):
        picture(name, 10 * shade)


def extracted(source="photos"):
    return dxm.extract(source, "data", image_encoder=Grey, text_encoder="bow", test_size=0)["train"]


def test_previews_bins_and_hidden_folders_are_passed_over():
    folders = ["@eaDir/a.png", "#recycle", "$Recycle.Bin/S-1", ".@__thumb", "My Previews.lrdata/0"]
    for folder in [*folders, "Google Photos/Trash", "Mine.photoslibrary/resources", ".Trash-1000"]:
        picture(f"photos/{folder}/preview.png", 99)
    Path("photos/._a.png").write_bytes(b"\0\5\26\7")
    Path("photos/Thumbs.db").touch()
    assert extracted().ids.tolist() == THREE
    facts = dxm.info("data")
    assert facts["classes"] == []
    assert {"@eaDir", "#recycle", "Trash"} < {Path(name).name for name in facts["left_out"]}


def test_a_class_may_be_called_trash():
    for shade, name in enumerate(["glass", "trash"]):
        picture(f"waste/{name}/a.png", shade)
    assert extracted("waste").labels.tolist() == ["glass", "trash"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("notes.txt", "best photo of the trip\n"),
        ("todo.txt", "image\tprint it large\nfile\tsend to Ann\n"),
        ("costs.csv", "photo,price\nlarge print,12\n"),
        ("album.json", '{"title": "Harbour walk", "description": "Two days by the sea"}'),
        ("empty.txt", ""),
    ],
)
def test_a_stray_note_is_left_out(name, text):
    Path("photos", name).write_text(text)
    assert extracted().ids.tolist() == THREE
    assert dxm.info("data")["left_out"] == [str(Path("photos", name))]


def test_raw_files_and_videos_are_counted():
    for name in ("a.CR2", "d.dng", "e.MOV"):
        Path("photos", name).touch()
    with pytest.warns(dxm.DxmWarning, match=r"2 RAW files and 1 videos.*for photos.d.dng, .*e.MOV"):
        assert extracted().ids.tolist() == THREE


def test_takeouts_sidecars_give_dates_and_descriptions_but_no_position():
    long = "a_name_that_is_long_enough_to_be_cut.png"
    sidecars = {
        "a.png": "a.png.json",
        "a(1).png": "a.png(1).json",
        "b.png": "b.png.supplemental-metadata.json",
        long: f"{long}.suppl.json",
    }
    for day, (name, sidecar) in enumerate(sidecars.items(), 1):
        picture(f"photos/{name}", 100 + day)
        record = {
            "title": name,
            "description": "By the sea" if name == "b.png" else "",
            "photoTakenTime": {"timestamp": str(86400 * day), "formatted": "a day"},
            "geoData": {"latitude": 48.8584, "longitude": 2.2945},
            "url": "https://photos.example/secret",
        }
        Path("photos", sidecar).write_text(json.dumps(record))
    picture("photos/b-edited.png", 200)
    table = extracted().metadata.rename(index=lambda name: name.removeprefix("photos/"))
    days = {"a.png": 2, "a(1).png": 3, "b.png": 4, "b-edited.png": 4, long: 5}
    assert len(table) == 6
    assert table["taken"].dropna().dt.day.to_dict() == days
    assert table["description"].dropna().index.tolist() == ["b-edited.png", "b.png"]
    assert not any(trace in everything_in("data")[0] for trace in ("48.8584", "secret"))


def test_no_sidecar_and_no_table_of_exiftool_gives_a_position():
    about = {"camera": "box", "GPSLatitude": "48.8584 N", "exif": '{"GPS GPSLongitude": "2.2945"}'}
    Path("photos/a.json").write_text(json.dumps(about))
    assert extracted().metadata.iloc[0].to_dict() == {"camera": "box", "exif": "{}"}
    header = ("SourceFile", "Directory", "Model", "GPSPosition")
    listing("photos/exif.csv", [["a.png", "/home/ann", "box", "48.8584 N"]], header)
    data = dxm.extract("photos/exif.csv", "listed", image_encoder=Grey, test_size=0)
    assert data["train"].metadata.columns.tolist() == ["Model"]


def test_a_sidecar_overrules_a_photographs_own_tags():
    for name in "ab":
        photograph(f"tagged/{name}.jpg", ord(name), "2020:03:05 10:00:00", keywords=["own"])
    Path("tagged/b.xmp").write_text(xmp(["sea", "sun"]))
    table = extracted("tagged").metadata
    assert table["keywords"].tolist() == [["own"], ["sea", "sun"]]
    assert table["taken"].dt.year.tolist() == [2020, 2020]


@pytest.mark.parametrize("name", ["a.png.json", "a.xmp"])
def test_a_damaged_sidecar_does_not_keep_its_picture_from_an_index(name):
    Path("photos", name).write_text('{"title": ')
    with pytest.warns(dxm.DxmWarning, match=f"{name}, which is damaged"):
        assert dxm.index(None, "photos", "index", encoders=Level)["added"] == 3


def test_rows_are_in_one_order_and_ids_in_one_form():
    decomposed = unicodedata.normalize("NFD", "photos/café.png")
    picture(decomposed, 50)
    picture("photos/IMG_1.png", 60)
    Path("photos/café.txt").write_text("a cup of coffee")
    rows = extracted()
    assert rows.ids.tolist() == ["photos/IMG_1.png", *THREE, "photos/café.png"]
    assert rows.absent["text"].tolist() == [True] * 4 + [False]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems take only Unicode names")
def test_names_in_an_old_encoding_lead_back_to_their_files():
    names = [os.fsdecode(word.encode("cp1251") + b".png") for word in ("горы", "море")]
    for shade, name in enumerate(names):
        picture(f"old/{name}", shade)
    rows = extracted("old")
    assert rows.ids.tolist() == ["old/%E3%EE%F0%FB.png", "old/%EC%EE%F0%E5.png"]
    assert [Path(path_of(url)).name for url in rows._entry.columns["image.file"].read()] == names


def test_an_id_is_found_however_its_accent_is_written():
    picture("photos/café.png", 50)
    dxm.index(None, "photos", "index", encoders=Level)
    typed = unicodedata.normalize("NFD", "photos/café.png")
    assert dxm.search("index", source="image", target="image", ids=typed).results
    assert dxm.remove("index", ids=typed)["removed"] == 1


@pytest.mark.skipif(sys.platform == "win32", reason="Windows gives no time of the last change")
def test_a_folders_digest_sees_an_edit_that_keeps_the_size_and_the_date():
    before, status = folder_digest(Path("photos")), os.stat(THREE[0])
    assert folder_digest(Path("photos")) == before
    Path(THREE[0]).write_bytes(bytes(status.st_size))
    os.utime(THREE[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    assert folder_digest(Path("photos")) != before
