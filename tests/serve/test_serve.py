"""The API of `dxm serve`: its answers are the command's, and it follows the index."""

import csv
import gc
import io
import json
import shutil
import signal
import subprocess
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import httpx2
import numpy as np
import pytest
from archives import Grey, feature_table, random_rows
from helpers import command, command_json, refusal
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from served import api, client_of, complaint, folder  # noqa: F401 (fixtures)
from servers import python

import dxm

OWN = ("--encoder", "archives:Grey", "--workers", 0)


def flags(keys):
    for key, values in keys.items():
        for value in values if isinstance(values, list) else [values]:
            yield from [f"--{key}"] if value is True else [f"--{key}", value]


def hits_of(document):
    return [answer["hits"] for answer in document["results"]]


@pytest.mark.parametrize(
    "keys",
    [
        {"text": "a dark tile"},
        {"text": ["light patch", "n3 & n4, + dark?"], "top": 3, "to": "text"},
        {"id": "2.png#2", "from": "text", "where": ["year>=1992", "label=dark"]},
        {"id": "5.png", "from": "image", "to": "image", "top": 1000},
        {"row": [0, 7], "from": "image", "explain": True},
        {"row": 0, "from": "image", "where": "year>2000"},
    ],
    ids=str,
)
def test_get_and_post_answer_what_the_command_prints(api, folder, keys):
    printed = command_json("search", folder / "index", *flags(keys), *OWN)
    assert api.get("/api/search", params=keys).json() == printed
    assert api.post("/api/search", json=keys).json() == printed


def test_uploads_and_features_get_the_commands_hits(api, folder, tmp_path):
    image = folder / "album" / "6.png"
    printed = command_json("search", folder / "index", "--image", image, "--top", 4, *OWN)
    as_form = {"files": {"image": image.read_bytes()}, "data": {"top": 4}}
    as_body = {"content": image.read_bytes(), "headers": {"Content-Type": "image/png"}}
    assert hits_of(api.post("/api/search", **as_form).json()) == hits_of(printed)
    assert hits_of(api.post("/api/search?top=4", **as_body).json()) == hits_of(printed)

    rows = np.array([[3.1, 1], [19.7, 1]])
    np.save(tmp_path / "rows.npy", rows)
    asked = ("--from", "image", "--queries", tmp_path / "rows.npy")
    printed = command_json("search", folder / "index", *asked, *OWN)
    served = api.post("/api/search", json={"from": "image", "queries": rows.tolist()})
    assert hits_of(served.json()) == hits_of(printed)


def test_the_table_is_the_commands(api, folder, tmp_path):
    command("search", folder / "index", "--text", "dark", "-o", tmp_path / "hits.csv", *OWN)
    served = api.get("/api/search?text=dark&format=csv")
    assert served.content == (tmp_path / "hits.csv").read_bytes()


def test_later_pages_continue_the_ranking_and_have_previews(api):
    [whole] = hits_of(api.get("/api/search?text=dark&top=6").json())
    [rest] = hits_of(api.get("/api/search?text=dark&top=6&offset=4&previews=true").json())
    previews = [hit.pop("previews") for hit in rest]
    assert rest == whole[4:]
    for hit, preview in zip(rest, previews, strict=True):
        assert preview["text"].endswith(f"patch n{hit['id'][0]}")
        assert preview["image"].startswith("data:image/jpeg")


def test_warnings_travel_in_a_header(api):
    reply = api.get("/api/search", params={"text": "größe"})
    [warning] = json.loads(reply.headers["DXM-Warnings"])
    assert warning.startswith("'größe' has no word that the encoder knows")
    assert "DXM-Warnings" not in api.get("/api/search?text=dark").headers


def test_the_collection_can_be_browsed(api):
    about = api.get("/api/collection").json()
    assert {name: one["items"] for name, one in about["modalities"].items()} == {
        "image": 8,
        "text": 16,
    }
    assert about["keys"]["label"]["values"] == {"dark": 8, "light": 8}
    assert (about["keys"]["year"]["min"], about["keys"]["year"]["max"]) == (1990, 1997)

    listing = api.get("/api/items?modality=image&where=label=light&offset=1&count=2").json()
    assert listing["total"] == 4
    assert [item["id"] for item in listing["items"]] == ["5.png", "6.png"]
    table = api.get("/api/items?modality=image&where=year=1997&count=5000&format=csv").text
    assert list(csv.reader(io.StringIO(table))) == [
        ["id", "labels", "year"],
        ["7.png", "light", "1997"],
    ]

    item = api.get("/api/item?modality=image&id=3.png").json()
    texts = [row["previews"]["text"] for row in (item, *item["companions"])]
    assert texts == ["a dark patch n3", "a dark tile n3"]
    picture = Image.open(io.BytesIO(api.get("/api/picture", params={"id": "3.png#2"}).content))
    assert picture.getpixel((0, 0)) == pytest.approx((90, 90, 90), abs=2)


def test_openapi_health_and_metrics(api):
    def answered():
        families = text_string_to_metric_families(api.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        totals = [sample for sample in samples if sample.name == "dxm_requests_total"]
        return {tuple(sample.labels.values()): sample.value for sample in totals}

    search = api.get("/openapi.json").json()["paths"]["/api/search"]
    names = {parameter["name"] for parameter in search["get"]["parameters"]}
    assert names >= {"text", "id", "from", "to", "top", "where"}
    assert "queries" in json.dumps(search["post"]["requestBody"])
    assert api.get("/healthz").json() == {"status": "ok"}

    before = answered()
    api.get("/api/search?text=dark")
    api.get("/private-words")
    after = answered()
    for key in [("/api/search", "200"), ("other", "404")]:
        assert after[key] == before.get(key, 0) + 1


@pytest.fixture
def features(tmp_path):
    data = feature_table(tmp_path / "data", random_rows([f"old-{n}" for n in range(20)]))
    dxm.fit(data, tmp_path / "model", "cosine")
    dxm.index(tmp_path / "model", data, tmp_path / "index")
    return tmp_path / "index"


def test_it_follows_the_index_and_no_request_fails_meanwhile(features, tmp_path):
    def found():
        reply = client.get("/api/search?from=text&id=old-0&top=100&previews=true")
        assert reply.status_code == 200, reply.text
        return {hit["id"]: hit for hit in hits_of(reply.json())[0]}

    def keep_asking():
        while not done.is_set():
            assert 19 <= len(found()) <= 21
            assert client.get("/api/items?modality=image&where=id!=x").status_code == 200
            done.wait(0.01)

    def append(name, **options):
        more = feature_table(tmp_path / name, random_rows(["new"], seed=1, colour=name))
        dxm.index(features, more, features, append=True, **options)

    done = threading.Event()
    server = dxm.serve(features, port=0)
    with server, client_of(server) as client, ThreadPoolExecutor() as pool:
        askers = [pool.submit(keep_asking) for _ in range(2)]
        try:
            append("red")
            assert found()["new"]["metadata"] == {"colour": "red"}
            append("blue", replace=True)
            assert found()["new"]["metadata"] == {"colour": "blue"}
            dxm.remove(features, ids=["old-3", "new"])
            assert {"old-3", "new"}.isdisjoint(found())
            complaint(client.get("/api/item?modality=image&id=new"), 404)
            dxm.index(tmp_path / "model", tmp_path / "data", features, overwrite=True)
            assert "old-3" in found()
        finally:
            done.set()
        for asker in askers:
            asker.result()


def test_what_was_read_of_an_earlier_state_is_freed(features):
    with dxm.serve(features, port=0) as server, client_of(server) as client:
        earlier = []
        for number in range(3):
            assert client.get("/api/search?from=text&row=0&where=id!=x&previews=true").is_success
            earlier.append(weakref.ref(server._index._snapshot()))
            earlier.append(weakref.ref(server._index._snapshot().searched("image").parts[0]))
            dxm.remove(features, ids=f"old-{number}")
        assert client.get("/api/search?from=text&row=0").is_success
        gc.collect()
        assert [reference() for reference in earlier] == [None] * 6


def test_an_index_that_is_gone_is_a_503_until_it_is_back(features, tmp_path):
    with dxm.serve(features, port=0) as server, client_of(server) as client:
        shutil.move(features, tmp_path / "away")
        for route in ("/healthz", "/api/search?from=text&row=0"):
            assert str(tmp_path) not in complaint(client.get(route), 503)
        shutil.move(tmp_path / "away", features)
        assert client.get("/api/search?from=text&row=0").status_code == 200


def test_the_command_serves_until_it_is_stopped_and_logs_no_secret(features, monkeypatch):
    monkeypatch.setenv("DXM_TOKEN", "open-sesame")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with python("dxm", "serve", features, "--port", 0, **pipes) as process:
        [url] = [word for word in process.stdout.readline().split() if "://" in word]
        assert url.startswith("http://127.0.0.1:")
        with httpx2.Client(base_url=url, trust_env=False) as client:
            route = "/api/search?from=text&id=old-7"
            complaint(client.get(route), 401)
            reply = client.get(route, headers={"Authorization": "Bearer open-sesame"})
        assert reply.json() == command_json("search", features, "--from", "text", "--id", "old-7")
        assert "--port" in refusal("serve", features, "--port", url.rpartition(":")[2])
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == "Loading the index and its models…\n"
        assert process.wait() == 130


def test_the_command_refuses_what_it_cannot_serve(folder, tmp_path):
    assert "data set" in refusal("serve", folder / "data", "--port", 0)
    assert "not a folder" in refusal("serve", folder / "index", "--images", tmp_path / "none")
    with pytest.warns(dxm.DxmWarning, match="--images has no file '0.png'"):
        dxm.serve(folder / "index", port=0, images=tmp_path, encoders=[Grey]).close()
