"""Azure against its emulator, Google's conditional puts against a mock, and all credentials."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import obstore
import pandas as pd
import pytest
from helpers import refusal, save_toy
from servers import azurite

import dxm
from dxm._store import buckets, lease
from dxm._store.files import Files, TakenOverError


@pytest.fixture(scope="module")
def azure(tmp_path_factory):
    folder = tmp_path_factory.mktemp("azurite")
    with azurite(folder) as variables, pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield "az://bucket"


def test_a_stores_life_on_azure(azure, toy_store, tmp_path):
    dxm.import_dataset(save_toy(tmp_path / "toy.npz"), f"{azure}/data")
    on_disk = dxm.run(toy_store, tmp_path / "run", "cca")
    assert dxm.run(f"{azure}/data", f"{azure}/run", "cca").scores == on_disk.scores
    assert dxm.run(f"{azure}/data", f"{azure}/run", "cca").blocks["computed"] == 0
    dxm.index(f"{azure}/run", f"{azure}/data", f"{azure}/index", split="test")
    assert dxm.remove(f"{azure}/index", ids="test-3")["samples"] == 149
    assert dxm.info(f"{azure}/index", verify=True)["complete"]

    dxm.export(f"{azure}/index", f"{azure}/rows.parquet")
    (tmp_path / "rows.parquet").write_bytes(Files(azure).read("rows.parquet"))
    assert len(pd.read_parquet(tmp_path / "rows.parquet")) == 149

    dxm.fit(f"{azure}/data", f"{azure}/run", "pls", overwrite=True)
    edition, manifest = sorted(Files(f"{azure}/run").children())
    assert (edition[:8], manifest) == ("edition-", "zarr.json")
    assert "is an input" in refusal("run", f"{azure}/data", "-o", "abfs://bucket/data")


def test_one_of_many_claims_wins_on_azure(azure):
    files = Files(f"{azure}/race")
    with ThreadPoolExecutor(8) as threads:
        won = list(threads.map(lambda number: files.create("claim", bytes([number])), range(8)))
    assert won.count(True) == 1
    assert files.read("claim") == bytes([won.index(True)])


@pytest.mark.parametrize("n_writes", [1, 2])
def test_a_writer_that_was_taken_over_changes_nothing_on_azure(azure, n_writes, monkeypatch):
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0)
    monkeypatch.setattr(lease, "BEAT_SECONDS", 600)
    files, put = Files(f"{azure}/fenced-{n_writes}"), Files._put

    def take_over_first(*arguments):
        """After the writer's last check, so that only the server's condition can stop it."""
        monkeypatch.setattr(Files, "_put", put)
        with lease.Lease(files) as second:
            second.files.write("zarr.json", b"second")
        return put(*arguments)

    with lease.Lease(files) as first:
        for _ in range(n_writes):  # from the second on, it remembers the version
            first.files.write("zarr.json", b"first")
        monkeypatch.setattr(Files, "_put", take_over_first)
        with pytest.raises(TakenOverError):
            first.files.write("zarr.json", b"late")
        with pytest.raises(TakenOverError):
            first.files.delete("zarr.json")
    assert files.read("zarr.json") == b"second"


def test_a_missing_container_is_named(azure):
    with pytest.raises(dxm.JobError, match=r"container does not exist\. Check .* AZURE_\*"):
        dxm.info("az://absent/run")


class Google(BaseHTTPRequestHandler):
    """Objects with generations, as Google documents them for its XML API."""

    def log_message(self, *args):
        pass

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        generation, _ = self.server.objects.get(self.path, (0, b""))
        condition = self.headers["x-goog-if-generation-match"]
        self.server.conditions.append(condition)
        if condition not in (None, str(generation)):
            return self.answer(412)
        self.server.objects[self.path] = generation + 1, body
        return self.answer(200, generation + 1)

    def do_GET(self):
        found = self.server.objects.get(self.path)
        return self.answer(200, *found) if found else self.answer(404)

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, generation=0, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"same"')
        self.send_header("x-goog-generation", str(generation))
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def test_puts_to_google_name_the_generation_that_they_replace(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Google) as server:
        vars(server).update(objects={}, conditions=[])
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("GOOGLE_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        files = Files("gs://bucket/store", fence="gs://bucket/store/writer")
        assert files.create("writer/held", b"mine")
        assert not files.create("writer/held", b"another's")
        for content in (b"first", b"second", b"third"):
            files.write("zarr.json", content)
        assert files.read("zarr.json") == b"third"
        server.shutdown()
    assert server.conditions == ["0", "0", "0", "1", "2"]


class ConnectedError(Exception):
    pass


@pytest.fixture
def options_for(monkeypatch, tmp_path):
    """What obstore would be given for a URL and some variables. It never gets to send anything."""

    def connect(url, **options):
        raise ConnectedError(options)

    monkeypatch.setattr(obstore.store, "from_url", connect)
    for name in [name for name in os.environ if name.startswith(("AWS_A", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    for name in (
        "CLOUDSDK_CONFIG",
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_CONFIG_FILE",
        "BOTO_CONFIG",
    ):
        monkeypatch.setenv(name, str(tmp_path / name))
    buckets._connection.cache_clear()

    def options(url, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        try:
            Files(url).read("zarr.json")
        except ConnectedError as connected:
            return connected.args[0]

    return options


@pytest.mark.parametrize(
    ("url", "variables"),
    [
        ("gs://bucket/store", {}),
        ("gs://bucket/store", {"GOOGLE_SKIP_SIGNATURE": "false", "GOOGLE_SERVICE_ACCOUNT": ""}),
        ("az://bucket/store", {"AZURE_STORAGE_ACCOUNT_NAME": "lab"}),
        ("az://bucket/store", {"AZURE_CLIENT_ID": "id", "AZURE_TENANT_ID": "id"}),
        ("abfss://bucket/store", {"AZURE_CREDENTIAL_TYPE": "auto", "AZURE_USE_AZURE_CLI": "no"}),
        ("https://lab.blob.core.windows.net/bucket/store", {}),
        ("https://bucket.s3.eu-north-1.amazonaws.com/store", {}),
    ],
)
def test_without_whole_credentials_no_connection_is_made(options_for, url, variables):
    with pytest.raises(dxm.InputError, match="There are no credentials"):
        options_for(url, **variables)


@pytest.mark.parametrize(
    ("variables", "kind"),
    [
        ({"AZURE_STORAGE_ACCOUNT_KEY": "a2V5"}, "access_key"),
        ({"AZURE_STORAGE_SAS_TOKEN": "sig=x"}, "sas_token"),
        ({"AZURE_USE_AZURE_CLI": "true"}, "azure_cli"),
        (
            {"AZURE_CLIENT_ID": "id", "AZURE_TENANT_ID": "id", "AZURE_FEDERATED_TOKEN_FILE": "f"},
            "workload_identity",
        ),
        (
            {"AZURE_CLIENT_ID": "id", "AZURE_TENANT_ID": "id", "AZURE_CLIENT_SECRET": "secret"},
            "client_secret",
        ),
    ],
)
def test_azure_is_told_which_credential_to_use(options_for, variables, kind):
    options = options_for("az://bucket/store", AZURE_STORAGE_ACCOUNT_NAME="lab", **variables)
    assert options["credential_type"] == kind
    obstore.store.AzureStore("bucket", **options)  # which checks them, and sends nothing


def test_a_connection_string_is_taken_apart(options_for):
    text = "AccountName=lab;AccountKey=a2V5cw==;EndpointSuffix=core.example"
    options = options_for("az://bucket/store", AZURE_STORAGE_CONNECTION_STRING=text)
    assert (options["account_key"], options["endpoint"]) == (
        "a2V5cw==",
        "https://lab.blob.core.example",
    )
    with pytest.raises(dxm.InputError, match="neither AccountKey nor"):
        options_for("az://bucket/store", AZURE_STORAGE_CONNECTION_STRING="AccountName=lab")


def test_the_login_of_gcloud_is_found(options_for, tmp_path):
    saved = tmp_path / "CLOUDSDK_CONFIG" / "application_default_credentials.json"
    saved.parent.mkdir()
    saved.write_text("{}")
    assert options_for("gs://bucket/store")["application_credentials"] == str(saved)


def test_an_unknown_scheme_is_refused(options_for):
    assert "starts with s3://, gs:// or az://" in refusal("info", "ftp://host/store")


@pytest.mark.parametrize(
    "url",
    [
        "s3://user:sesame@bucket/store",
        "az://bucket/store?sig=sesame",
        "http://sesame@127.0.0.1:1/store",
    ],
)
def test_a_url_with_a_secret_is_neither_used_nor_shown(options_for, url, toy_store, tmp_path):
    for data, output in ((url, tmp_path / "model"), (toy_store, url)):
        message = refusal("fit", data, "-o", output, "--method", "cca", "--workers", 0)
        assert "neither a password nor a query" in message
        assert "sesame" not in message
