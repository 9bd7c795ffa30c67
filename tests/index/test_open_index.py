import io
import re
import shutil
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import chunks, command_json, toy, unit
from PIL import Image

import dxm
from dxm._serve import showing

pytestmark = pytest.mark.filterwarnings("ignore:There is no t")


def imported(path, **columns):
    """A synthetic data set from columns, of which some are matrices."""
    cells = {name: np.asarray(values).tolist() for name, values in columns.items()}
    pq.write_table(pa.table(cells), path.with_suffix(".parquet"))
    return dxm.import_dataset(path.with_suffix(".parquet"), path, test_size=0)


def photos(path, n=60, seed=0, prefix="p"):
    features, labels = toy(n, seed, widths=(8, 8))
    ids = [f"{prefix}{row}" for row in range(n)]
    return imported(path, **features, label=labels, id=ids, year=1980 + np.arange(n) % 20)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    data = photos(folder / "data")
    dxm.fit(data, folder / "model", "cosine")
    dxm.index(folder / "model", data, folder / "index")
    return folder / "index"


def ids_of(found, query=0):
    return [hit["id"] for hit in found.results[query]["hits"]]


def test_a_filter_leaves_the_other_hits_as_they_were(archive):
    with dxm.open_index(archive) as index:
        [everything] = index.search(source="text", rows=3, top=60).results
        where = ["year>=1990", "label=dog"]
        found = index.search(source="text", rows=3, top=4, where=where)
        wanted = [
            hit
            for hit in everything["hits"]
            if hit["metadata"]["year"] >= 1990 and hit["labels"] == ["dog"]
        ]
        assert found.results[0]["hits"] == wanted[:4]
        assert index.search(source="text", rows=3, top=50, where=where).results[0]["hits"] == wanted
    flags = ("--from", "text", "--row", 3, "--top", 4, "--where", where[0], "--where", where[1])
    assert command_json("search", archive, *flags)["results"] == found.results
    with pytest.raises(dxm.InputError, match="is closed"):
        index.search(source="text", rows=3)


@pytest.mark.parametrize(
    ("where", "warning"),
    [("year>2050", "No image item has year>2050"), ("label=dgo", "There are: cat, dog, owl")],
)
def test_a_filter_that_leaves_nothing_says_so(archive, tmp_path, where, warning):
    with pytest.warns(dxm.DxmWarning, match=warning):
        found = dxm.search(archive, source="text", ids="p1", where=where)
    assert found.results == [{"query": "p1", "weak": True, "hits": []}]
    assert found.to_frame().empty
    assert "p1" in str(found)
    found.save(tmp_path / "hits.html")


def test_within_a_modality_a_query_is_not_its_own_hit(archive):
    rows = unit(toy(60, widths=(8, 8))[0]["image"])
    nearest = [f"p{row}" for row in np.argsort(-rows @ rows[7])]
    within = {"source": "image", "target": "image", "ids": "p7"}
    found = dxm.search(archive, **within, queries=rows[7:8], top=60)
    assert ids_of(found, 0) == nearest[1:]
    assert ids_of(found, 1) == nearest
    assert ids_of(dxm.search(archive, **within, top=3)) == nearest[1:4]
    assert ids_of(dxm.search(archive, **within, top=3, where="id!=p7")) == nearest[1:4]
    assert ids_of(dxm.search(archive, **within, where="id=p7")) == []


@pytest.mark.parametrize("method", [dxm.SliM2(n_atoms=16, max_iter=2), dxm.MDCR()], ids=repr)
def test_a_method_whose_queries_differ_from_its_items_searches_within(archive, tmp_path, method):
    dxm.fit(archive.parent / "data", tmp_path / "model", method)
    dxm.index(tmp_path / "model", archive.parent / "data", tmp_path / "index")
    rows = toy(60, widths=(8, 8))[0]["text"]
    found = dxm.search(tmp_path / "index", source="text", target="text", rows=7, queries=rows[7:8])
    by_row, by_features = (answer["hits"] for answer in found.results)
    assert (by_features[0]["id"], by_features[0]["score"]) == ("p7", pytest.approx(1))
    assert ids_of(found, 0)[:9] == ids_of(found, 1)[1:]
    assert sum(hit["labels"] == ["dog"] for hit in by_row) > 5


def test_an_item_of_several_rows_passes_by_any_of_them(archive, tmp_path):
    features, _ = toy(4, widths=(8, 8))
    data = imported(
        tmp_path / "data",
        image=features["image"][[0, 0, 1, 1]],
        text=features["text"],
        id=list("abcd"),
        group=list("xxyy"),
        label=["cat", "dog", "cat", "cat"],
        language=["en", "de", "en", "fr"],
    )
    dxm.index(archive, data, tmp_path / "index")
    with dxm.open_index(tmp_path / "index") as index:

        def passing(*where):
            return "".join(item["id"] for item in index.browse("image", where=where).items)

        assert passing() == passing("language!=fr") == "ac"
        assert passing("language!=en") == "bd"
        assert passing("label=cat", "label=dog") == "a"
        assert passing("label!=dog") == "c"
        assert ids_of(index.search(source="text", rows=0, where="language=de")) == ["b"]
        assert ids_of(index.search(source="image", target="image", ids="b")) == ["c"]


def test_browsing_and_describing(archive):
    with dxm.open_index(archive) as index:
        page = index.browse("image", where="label=dog", offset=2, count=2)
        about, fields = showing.collection(index._snapshot()), index._snapshot().fields
        keys = {key: fields[key].describe(2) for key in ("year", "label")}
    assert page.total == 20
    assert page.items[0] == {"id": "p7", "labels": ["dog"], "row": 7, "metadata": {"year": 1987}}
    assert page.to_frame()["year"].tolist() == [1987, 1990]
    assert "2 of 20" in str(page)
    assert "p10" in page._repr_html_()
    assert about["modalities"]["text"] == {"items": 60, "features": 8, "encoder": None}
    assert keys["year"] == {"kind": "integer", "min": 1980, "max": 1999, "missing": 0}
    assert (keys["label"]["values"], keys["label"]["distinct"]) == ({"cat": 20, "dog": 20}, 3)


class Colour(dxm.Encoder):
    def transform(self, items):
        return [np.asarray(image).mean(axis=(0, 1)) for image in items]


def test_an_image_may_be_bytes_and_previews_are_read_when_shown(tmp_path):
    colours = ["red", "orange", "green", "blue"]
    for colour in colours:
        Image.new("RGB", (8, 8), colour).save(tmp_path / f"{colour}.png")
    lines = [f"{colour},{colour}.png,a {colour} square" for colour in colours]
    (tmp_path / "pairs.csv").write_text("\n".join(["id,image,text", *lines]))
    data = dxm.extract(
        tmp_path / "pairs.csv",
        tmp_path / "data",
        image_encoder=Colour(),
        text_encoder="bow",
        test_size=0,
    )
    dxm.fit(data, tmp_path / "model", "cca")
    dxm.index(tmp_path / "model", data, tmp_path / "index")
    path = tmp_path / "green.png"
    with dxm.open_index(tmp_path / "index", encoders=Colour) as index:
        forms = [path, path.read_bytes(), io.BytesIO(path.read_bytes()), Image.open(path)]
        for image in forms:
            found = index.search(image=image, target="image", top=1)
            assert ids_of(found) == ["green"]
        with pytest.raises(dxm.InputError, match="image 1 can't be read as an image"):
            index.search(image=b"no image")
    found.save(tmp_path / "hits.html")
    query, hit = re.findall(r'src="(data:image[^"]+)"', (tmp_path / "hits.html").read_text())
    assert query == hit


def test_a_mapped_chunk_that_is_damaged_or_missing_is_an_error(archive, tmp_path):
    index = shutil.copytree(archive, tmp_path / "index")
    [chunk] = chunks(index, "image.vectors")
    content = chunk.read_bytes()
    for damaged in (bytes([content[0] ^ 1]) + content[1:], content[:100], b""):
        chunk.write_bytes(damaged)
        with pytest.raises(dxm.InputError, match="is damaged"):
            dxm.search(index, source="text", rows=0)
    chunk.unlink()
    with pytest.raises(dxm.InputError, match="is missing"):
        dxm.search(index, source="text", rows=0)


def test_threads_see_whole_editions_while_a_writer_works(archive, tmp_path):
    store = shutil.copytree(archive, tmp_path / "index")
    more, other = photos(tmp_path / "more", 10, 1, "m"), photos(tmp_path / "other", 30, 2, "o")
    writes = [
        lambda: dxm.index(archive, more, store, append=True),
        lambda: dxm.index(archive, other, store, overwrite=True),
    ]
    query = {"source": "text", "queries": np.ones((1, 8)), "top": 100, "where": "year<1999"}
    editions = [dxm.search(store, **query).results]
    with dxm.open_index(store) as index, ThreadPoolExecutor(3) as pool:
        for write in writes:
            writing = pool.submit(write)

            def read(writing=writing):
                seen = [index.search(**query).results]
                while not wait([writing], timeout=0.005).done:
                    seen.append(index.search(**query).results)
                return seen

            readers = [pool.submit(read) for _ in range(2)]
            writing.result()
            editions.append(dxm.search(store, **query).results)
            assert editions[-1] != editions[-2]
            assert index.search(**query).results == editions[-1]
            assert all(seen in editions[-2:] for reader in readers for seen in reader.result())
