"""Small collections for the tests of upkeep, and a look at all that a store holds."""

import csv
import io
import json
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from PIL import ExifTags, Image, PngImagePlugin

import dxm

WIDTH = 3


def feature_table(path, rows, **options):
    """A data set from dictionaries that have an ``id``, vectors and any other columns."""
    names = dict.fromkeys(name for row in rows for name in row)
    table = pa.table({name: [row.get(name) for row in rows] for name in names})
    pq.write_table(table, f"{path}.parquet")
    return dxm.import_dataset(f"{path}.parquet", path, test_size=0, **options)


def random_rows(ids, seed=0, **columns):
    rng = np.random.default_rng(seed)
    return [
        {"id": name, "image": list(rng.normal(size=WIDTH)), "text": list(rng.normal(size=WIDTH))}
        | columns
        for name in ids
    ]


def everything_in(store):
    """The texts and the numbers of every array and document, whether a manifest names it or not."""
    texts, numbers = [], [np.empty(0)]
    for path in sorted(Path(store).rglob("*")):
        texts.append(path.name)
        if path.name == "zarr.json":
            texts.append(path.read_text())
            if json.loads(texts[-1])["node_type"] == "array":
                values = zarr.open_array(path.parent, mode="r")[...].ravel()
                if values.dtype.kind in "OTU":
                    texts += values.tolist()
                else:
                    numbers.append(values)
        elif path.name.startswith("c."):
            assert (path.parent / "zarr.json").exists(), f"{path} belongs to no array"
    return "\n".join(texts), np.concatenate(numbers)


def hits(index, target="text", **options):
    source = "image" if target == "text" else "text"
    width = dxm.info(index)["modalities"][source]["features"]
    options.setdefault("queries", np.ones((1, width)))
    [answer] = dxm.search(index, source=source, target=target, top=10_000, **options).results
    return answer["hits"]


def ids_in(index, target="text"):
    """In the order of the index's rows."""
    return [hit["id"] for hit in sorted(hits(index, target), key=lambda hit: hit["row"])]


class Grey(dxm.Encoder):
    modality = "image"

    def transform(self, items):
        return [[image.getpixel((0, 0))[0] / 10, 1] for image in items]


def picture(path, shade):
    out = io.BytesIO()
    Image.new("L", (8, 8), shade).save(out, "PNG")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(out.getvalue())


def xmp(keywords):
    entries = "".join(f"<rdf:li>{keyword}</rdf:li>" for keyword in keywords)
    return (
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description '
        f'xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:subject><rdf:Bag>{entries}</rdf:Bag>'
        "</dc:subject></rdf:Description></rdf:RDF>"
    )


def photograph(path, shade, taken="", description="", keywords=()):
    """With tags as a camera and a photo manager write them, and a position."""
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[ExifTags.Base.ImageDescription] = description.encode()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "secret place"
    text.add_itxt("XML:com.adobe.xmp", xmp(keywords))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (8, 8), shade).save(path, exif=exif, xmp=xmp(keywords).encode(), pnginfo=text)


def listing(path, rows, header=("image", "text", "label", "year")):
    with open(path, "w", newline="") as out:
        csv.writer(out).writerows([header, *rows])
    return path


def album(folder):
    """Eight synthetic pictures with two captions each, and a model that is fitted on them."""
    rows = []
    for number in range(8):
        picture(folder / f"{number}.png", 30 * number)
        kind = "dark" if number < 4 else "light"
        for shape in ("patch", "tile"):
            rows.append([f"{number}.png", f"a {kind} {shape} n{number}", kind, 1990 + number])
    table = listing(folder / "pairs.csv", rows)
    data = dxm.extract(table, folder.parent / "data", image_encoder=Grey, text_encoder="bow")
    dxm.fit(data, folder.parent / "model", "sm", split="all")
    return rows


class Level(dxm.Encoder):
    """Two towers: a picture is its grey, and a text its length."""

    #: The greys that it has encoded in this process.
    seen: ClassVar[list] = []

    def transform(self, items):
        Level.seen += [x.getpixel((0, 0))[0] for x in items if not isinstance(x, str)]
        return [[len(x) if isinstance(x, str) else x.getpixel((0, 0))[0] / 10, 1] for x in items]


def exported(index):
    """An index's rows by id, with each picture's grey as ``Level`` encoded it."""
    dxm.export(index, f"{index}.parquet")
    table = pq.read_table(f"{index}.parquet").to_pandas().set_index("id")
    assert table.index.is_unique
    return table.assign(grey=[round(10 * vector[0] / vector[1]) for vector in table["image"]])
