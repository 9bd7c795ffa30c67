"""Each layout keeps every caption with its own image, label and split.

Picture n is a square of grey 10 n, and its captions end in "number n".
"""

import io
import json
import shlex
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import command, refusal
from PIL import Image

import dxm
from dxm._data.image_addresses import InTable, read_bytes
from dxm._encoders.images import open_image
from dxm._io.layouts.raw.reading import read_raw
from dxm._io.request import Request, named_columns
from dxm._plugins.stored_encoder import StoredEncoder

pytestmark = pytest.mark.filterwarnings("ignore::dxm.DxmWarning")
SIX = range(6)


class Grey(dxm.Encoder):
    modality = "image"

    def transform(self, items):
        return [[image.getpixel((0, 0))[0] / 10, 1] for image in items]


def picture(n):
    out = io.BytesIO()
    Image.new("L", (8, 8), 10 * n).save(out, "PNG")
    return out.getvalue()


def captions(n, count=2):
    return [f"{start} of grey number {n}" for start in ("A patch", "One square", "A tile")[:count]]


def kind(n):
    return ("even", "odd")[n % 2]


def side(n):
    return "train" if n < 4 else "test"


def put(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        content = json.dumps(content)
    if isinstance(content, list):
        content = "".join(f"{line}\n" for line in content)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def put_pictures(folder, numbers=SIX):
    for n in numbers:
        put(f"{folder}/{n}.png", picture(n))


def put_tar(path, files):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as shard:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            shard.addfile(member, io.BytesIO(content))


def put_parquet(path, records, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(records), path, **options)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def read(source, **columns):
    """The rows, each one's picture and the plan, after checking that they agree."""
    request = Request(("extract",), Path(source), columns=named_columns(columns))
    with request.reading.resources:
        raw, plan = read_raw(request)
        numbers = [open_image(image).getpixel((0, 0))[0] // 10 for image in raw.items["image"]]
    for row, n in enumerate(numbers):
        if "text" in raw.items and not raw.lacking("text")[row]:
            assert raw.items["text"][row].endswith(f"number {n}")
        assert raw.labels.names(row) == ([kind(n)] if raw.labels.classes else [])
        assert raw.splits is None or raw.splits[row] == side(n)
    assert len(set(raw.ids)) == len(raw)
    return raw, numbers, plan


def coco():
    for split, numbers in (("train", range(4)), ("test", (4, 5))):
        images = [{"id": 50 - n, "file_name": f"{n % 4}.png"} for n in numbers]
        for n in numbers:
            put(f"set/{split}2017/{n % 4}.png", picture(n))
        texts = [{"image_id": 50 - n, "caption": t} for n in numbers for t in captions(n)][::-1]
        put(f"set/annotations/captions_{split}2017.json", {"images": images, "annotations": texts})
        document = {
            "images": images,
            "annotations": [{"image_id": 50 - n, "category_id": 7 + n % 2} for n in numbers],
            "categories": [{"id": 8, "name": "odd"}, {"id": 7, "name": "even"}],
        }
        put(f"set/annotations/instances_{split}2017.json", document)
    return "set"


def karpathy():
    put_pictures("val2014")
    images = [
        {
            "filepath": "val2014",
            "filename": f"{n}.png",
            "split": "restval" if n == 1 else side(n),
            "sentences": [{"raw": text, "tokens": []} for text in captions(n)],
        }
        for n in SIX
    ]
    return put("splits/dataset_coco.json", {"images": images})


def karpathy_beside_its_namesake():
    put(karpathy().with_suffix(".zip"), b"as it was downloaded")
    return "."


def flickr():
    put_pictures("set/Pictures")
    lines = [f"{n}.png#{i}\t{text}" for n in range(7) for i, text in enumerate(captions(n))]
    put("set/text/Flickr8k.lemma.token.txt", lines)
    put("set/text/Flickr_8k.trainImages.txt", [f"{n}.png" for n in range(4)])
    put("set/text/Flickr_8k.testImages.txt", ["4.png", "5.png"])
    return put("set/text/Flickr8k.token.txt", lines)


def flickr_folder():
    flickr()
    return "set"


def image_folder():
    for split in ("train", "test"):
        numbers = [n for n in SIX if side(n) == split]
        for n in numbers:
            put(f"set/{split}/{n % 4}.png", picture(n))
        lines = [json.dumps({"file_name": f"{n % 4}.png", "text": captions(n)}) for n in numbers]
        put(f"set/{split}/metadata.jsonl", lines)
    return "set"


def zipped():
    return shutil.make_archive("packed", "zip", ".", image_folder())


def tarred():
    return shutil.make_archive("packed", "tar", ".", coco())


def embedded(split):
    return [
        {"image": {"bytes": picture(n), "path": None}, "caption": captions(n), "label": n % 2}
        for n in SIX
        if side(n) == split
    ]


def named_classes(records):
    about = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["even", "odd"]}}}}
    return pa.Table.from_pylist(records, metadata={"huggingface": json.dumps(about)})


def parquet():
    put("set/README.md", "Squares")
    for split in ("train", "test"):
        table = named_classes(embedded(split))
        pq.write_table(table, f"set/{split}-00000-of-00001.parquet", row_group_size=3)
    return "set"


def arrow():
    for split in ("train", "test"):
        put(f"set/{split}/state.json", {"_split": split})
        table = named_classes(embedded(split))
        with pa.ipc.new_stream(f"set/{split}/data-00000-of-00001.arrow", table.schema) as out:
            out.write_table(table, max_chunksize=3)
    return "set"


def caption_columns():
    put_pictures("pictures")
    rows = [f"{n},{captions(n)[0]},,{captions(n)[1]},{kind(n)},{side(n)}" for n in SIX]
    return put("pairs.csv", ["photo_id,caption_1,caption_2,caption_3,main_class,phase", *rows])


def printed_lists():
    put_pictures(".")
    rows = [f"{np.array(captions(n))!s}\t{n}.png" for n in SIX]
    return put("pairs.tsv", ["raw\tBild", *rows])


def webdataset():
    for split in ("train", "test"):
        files = {}
        for n in (n for n in SIX if side(n) == split):
            files[f"{n % 4}.txt"] = "\n".join(captions(n)).encode()
            files[f"{n % 4}.png"] = picture(n)
            files[f"{n % 4}.cls"] = kind(n).encode()
        put_tar(f"set/{split}-000.tar", files)
    return "set"


def sidecars():
    for n in SIX:
        put(f"set/{side(n)}/{kind(n)}/{n}.png", picture(n))
        put(f"set/{side(n)}/{kind(n)}/{n}.txt", captions(n))
    return "set"


@pytest.mark.parametrize(
    ("write", "has_labels", "has_splits"),
    [
        (coco, True, True),
        (tarred, True, True),
        (karpathy, False, True),
        (karpathy_beside_its_namesake, False, True),
        (flickr, False, True),
        (flickr_folder, False, True),
        (image_folder, False, True),
        (zipped, False, True),
        (parquet, True, True),
        (arrow, True, True),
        (caption_columns, True, True),
        (printed_lists, False, False),
        (webdataset, True, True),
        (sidecars, True, True),
    ],
)
def test_each_caption_stays_with_its_image(write, has_labels, has_splits):
    raw, numbers, _ = read(write())
    assert sorted(numbers) == sorted([*SIX, *SIX])
    assert sorted(raw.items["text"]) == sorted(text for n in SIX for text in captions(n))
    assert (bool(raw.labels.classes), bool(raw.splits)) == (has_labels, has_splits)


def test_one_coco_file_finds_its_own_images_and_labels():
    coco()
    raw, numbers, _ = read("set/annotations/captions_test2017.json")
    assert (numbers, raw.labels.classes, raw.splits) == ([4, 4, 5, 5], ["even", "odd"], None)


@pytest.mark.parametrize("form", ["files", "webdataset", "parquet"])
def test_failed_downloads_are_counted(form):
    for shard in range(2):
        log, files = [], {}
        for n in range(3 * shard, 3 * shard + 3):
            text, key = f"Two lines.\nGrey number {n}", f"0{n}"
            status = "failed_to_download" if n == 1 else "success"
            about = {"caption": text, "key": key, "status": status, "error_message": None}
            image = None if n == 1 else picture(n)
            log.append(about | ({"jpg": image} if form == "parquet" else {}))
            if image:
                files |= {f"{key}.png": image, f"{key}.txt": text.encode()}
                files[f"{key}.json"] = json.dumps(about).encode()
        put_parquet(f"set/0000{shard}.parquet", log)
        put(f"set/0000{shard}_stats.json", {"count": 3})
        if form == "webdataset":
            put_tar(f"set/0000{shard}.tar", files)
        for name, content in files.items() if form == "files" else ():
            put(f"set/0000{shard}/{name}", content)
    with pytest.warns(dxm.DxmWarning, match="1 rows whose download had failed"):
        raw, numbers, plan = read("set")
    assert (numbers, plan.dropped, raw.ids[1]) == ([0, 2, 3, 4, 5], 1, "02")


def test_a_class_may_be_called_train():
    for n, name in enumerate(["bus", "train", "test tube"]):
        put(f"set/{name}/a.png", picture(n))
    data = dxm.extract("set", "data", image_encoder=Grey, test_size=0)
    assert list(data["train"].labels) == ["bus", "test tube", "train"]


@pytest.mark.parametrize("folders", ["{}/{}", "{}/{}/images", "{1}/images/{0}", "images/{}/{}"])
def test_class_and_split_are_found_in_either_order_and_beside_fillers(folders):
    for n in SIX:
        put(f"set/{folders.format(kind(n), side(n))}/{n}.png", picture(n))
    raw = read("set")[0]
    assert (raw.labels.classes, set(raw.splits)) == (["even", "odd"], {"train", "test"})


@pytest.mark.parametrize("unsorted", ["test", "test/images"])
def test_a_folder_around_the_splits_is_no_class_of_unsorted_test_images(unsorted):
    for n in SIX:
        put(f"set/contest/{f'train/{kind(n)}' if n < 4 else unsorted}/{n}.png", picture(n))
    data = dxm.extract("set", "data", image_encoder=Grey)
    assert data.classes == ["even", "odd"]
    assert dxm.info("data")["splits"]["test"]["unlabelled"] == 2


def test_wrapped_prose_is_one_text_and_boxes_are_none():
    put_pictures("prose")
    put_pictures("boxes")
    for n in SIX:
        put(f"prose/{n}.txt", ["This is a square that", f"has grey number {n}"])
        put(f"boxes/{n}.txt", ["0 0.5 0.5 0.1 0.1"])
    assert read("prose")[1] == list(SIX)
    assert list(read("boxes")[0].items) == ["image"]


def test_a_missing_image_is_not_replaced_by_a_namesake():
    coco()
    Path("set/train2017/1.png").unlink()
    with pytest.raises(dxm.InputError, match="1 of 6 images are bad"):
        dxm.extract("set", "data", image_encoder=Grey, text_encoder="bow")
    put_pictures("far/a", [0, 1])
    put_pictures("far/b", [0])
    put("pairs.csv", ["image", "a/0.png", "b/0.png", "b/1.png"])
    with pytest.raises(dxm.InputError, match=r"line 4: .* 1 of 3 images are bad"):
        dxm.extract("pairs.csv", "data", image_encoder=Grey)


def test_images_from_outside_the_tables_folder_are_reported():
    put_pictures("pictures")
    put("tables/pairs.csv", ["image,text", *(f"{n}.png,{captions(n)[0]}" for n in SIX)])
    with pytest.warns(dxm.DxmWarning, match=r"found in .*pictures"):
        assert read("tables/pairs.csv")[1] == list(SIX)


def test_a_cut_shard_is_refused():
    shard = Path(webdataset(), "train-000.tar")
    shard.write_bytes(shard.read_bytes()[: 6 * 1024])
    with pytest.raises(dxm.InputError, match="cut short"):
        read("set")


@pytest.mark.parametrize("name", ["shard.tar", "archive.tar.gz"])
def test_a_link_in_a_tar_is_the_picture_that_it_leads_to(name):
    links = {
        "hard.png": (tarfile.LNKTYPE, "./1.png"),
        "soft.png": (tarfile.SYMTYPE, "hard.png"),
        "outside.png": (tarfile.SYMTYPE, "../0.png"),
    }
    put_pictures(".", range(2))
    with tarfile.open(name, "w:gz" if name.endswith("gz") else "w") as archive:
        archive.add("0.png")
        archive.add("1.png")
        for link, (form, target) in links.items():
            member = tarfile.TarInfo(link)
            member.type, member.linkname = form, target
            archive.addfile(member)
    with pytest.warns(dxm.DxmWarning, match="1 links .* such as outside.png"):
        assert read(name)[1] == [0, 1, 1, 1]


def test_cells_of_a_table_can_be_read_in_any_order():
    put_parquet("a.parquet", [{"jpg": bytes([n])} for n in range(200)], row_group_size=70)
    rows = [*np.random.default_rng(0).permutation(200).tolist(), *range(200)]
    file = str(Path("a.parquet").absolute())
    assert [read_bytes(InTable(file, "jpg", row))[0] for row in rows] == rows


def two_of_everything():
    put_pictures("large")
    put_pictures("small")
    rows = [f"{n}.png,{','.join(captions(n))},{kind(n)},grey,base" for n in SIX]
    return put("my pairs.csv", ["image,in English,auf Deutsch,fine_label,coarse_label,set", *rows])


def two_tables():
    put_pictures("set")
    put("set/a.csv", ["image,label", *(f"{n}.png,{kind(n)}" for n in SIX)])
    put("set/b.csv", ["image,caption", *(f"{n}.png,{captions(n)[0]}" for n in SIX)])
    return "set"


def unpaired_labels():
    put_pictures("set")
    put("set/labels.csv", ["label,weight", *(f"{kind(n)},{n}" for n in SIX)])
    return "set"


def partial_split():
    put_pictures("set/train", range(3))
    put_pictures("set/test", [3, 4])
    put_pictures("set", [5])
    return "set"


@pytest.mark.parametrize("write", [two_of_everything, two_tables, unpaired_labels, partial_split])
def test_a_refusal_prints_a_command_that_works(write):
    encoders = ("--image-encoder", f"{__name__}:Grey", "--text-encoder", "bow")
    message = refusal("extract", write(), "-o", "data", *encoders, "--workers", 0)
    program, *words = shlex.split(message.strip().splitlines()[-1])
    assert program == "dxm"
    command(*words, "--workers", 0)
    assert sum(split["samples"] for split in dxm.info("data")["splits"].values()) == 6


def test_an_index_prints_one_too_with_its_encoder():
    call = ("index", two_of_everything(), "-o", "index", "--encoder", "archives:Level")
    words = shlex.split(refusal(*call, "--skip-bad", "--workers", 0).strip().splitlines()[-1])
    assert "--skip-bad" in words
    command(*words[1:], "--workers", 0)
    assert dxm.info("index")["samples"] == 6


def test_an_image_is_encoded_once_and_its_rows_are_a_group(monkeypatch):
    put_pictures(".", range(8))
    put("copy.png", picture(0))
    rows = [
        f"{n}.png,{captions(n, 3)[i]},{1990 + n},{'pair' * (n > 5)}"
        for i in range(3)
        for n in range(8)
    ]
    put("pairs.csv", ["image,text,year,group", *rows, "copy.png,Again grey number 0,1990,"])
    encoded = []
    encode = StoredEncoder.encode

    def counting(encoder, items):
        encoded.extend(items)
        return encode(encoder, items)

    monkeypatch.setattr(StoredEncoder, "encode", counting)
    data = dxm.extract("pairs.csv", "data", image_encoder=Grey, text_encoder="bow", test_size=0.4)
    assert len(encoded) == 8 + 25
    seen = {}
    for name in data:
        numbers = data[name].features["image"][:, 0].astype(int).tolist()
        assert numbers == [int(one[0].replace("c", "0")) for one in data[name].ids]
        seen[name] = {min(n, 6) for n in numbers}
        [year] = data._store.manifest.splits[name].metadata
        assert (year.name, year.values[:].tolist()) == ("year", [1990 + n for n in numbers])
    assert not seen["train"] & seen["test"]
    assert sum(split.n_groups for split in data._store.manifest.splits.values()) == 7

    put("pairs.csv", Path("pairs.csv").read_text().replace("1991", "1891"))
    with pytest.raises(dxm.InputError, match="other inputs"):
        dxm.extract("pairs.csv", "data", image_encoder=Grey, text_encoder="bow", test_size=0.4)


@pytest.mark.parametrize("encoder", ["bow", "lda:2"])
def test_pictures_without_captions_stay_among_those_with(encoder):
    put_pictures("set")
    for n in (1, 4):
        put(f"set/{n}.txt", captions(n, 1))
    data = dxm.extract("set", "data", image_encoder=Grey, text_encoder=encoder, test_size=0)
    rows = data["train"]
    assert rows.features["image"][:, 0].tolist() == list(SIX)
    has_text = np.asarray(rows.features["text"]).any(axis=1)
    assert has_text.tolist() == (~rows.absent["text"]).tolist() == [n in (1, 4) for n in SIX]


def test_an_index_takes_the_same_sources():
    dxm.fit(dxm.extract(coco(), "data", image_encoder=Grey, text_encoder="bow"), "model", "sm")
    assert dxm.index("model", "set", "one", split="test", encoders=[Grey])["samples"] == 4
    for n in SIX:
        put(f"archive/{1990 + n % 2}/{n}.png", picture(n))
    put("archive/1990/0.txt", captions(0))
    assert dxm.index("model", "archive", "two", encoders=[Grey])["samples"] == 7
    hits = dxm.search("two", text="a patch", top=9).results[0]["hits"]
    assert not any(hit["labels"] for hit in hits)
    hits = dxm.search("two", source="image", ids="archive/1990/0.png", top=9).results[0]["hits"]
    assert len(hits) == 2

    put("archive/pairs.csv", ["id,image,text", f"first,1990/0.png,{captions(0)[0]}"])
    dxm.index("model", "archive", "three", encoders=[Grey])
    hits = dxm.search("three", text="a patch", top=9).results[0]["hits"]
    assert len(hits) == 6
    assert {"first", "archive/1991/5.png"} < {hit["id"] for hit in hits}
