"""Power cuts, odd disks, and buckets that are slow or strict. Every server is on loopback."""

import errno
import json
import os
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import obstore
import pytest
from helpers import command, refusal, save_toy

import dxm
from dxm._store import buckets
from dxm._store.files import Files


@pytest.mark.synced
def test_nothing_is_named_before_it_is_on_the_disk(toy_store, tmp_path, monkeypatch):
    """Follow the system calls: what a power cut would lose is what no fsync has covered."""
    synced_files, synced_names, manifests = set(), set(), []
    fsync, rename = os.fsync, os.replace
    run = tmp_path / "new" / "run"

    def names():
        paths = (path for path in tmp_path.rglob("*") if ".lease" not in path.parts)
        return {(path, path.stat().st_ino) for path in paths}

    def watched_fsync(descriptor):
        fsync(descriptor)
        inode = os.fstat(descriptor).st_ino
        synced_files.add((inode, os.fstat(descriptor).st_mtime_ns))
        synced_names.update(one for one in names() if one[0].parent.stat().st_ino == inode)

    def watched_rename(source, target):
        # Nothing resumes from a fit's scratch folder, and the last lines show that it is gone.
        if ".lease" not in Path(target).parts and "dxm-scratch-" not in str(target):
            assert (os.stat(source).st_ino, os.stat(source).st_mtime_ns) in synced_files, target
        if target == run / "zarr.json":
            manifests.append({path for path, _ in names() - synced_names} - {source})
        rename(source, target)

    monkeypatch.setattr(os, "fsync", watched_fsync)
    monkeypatch.setattr(os, "replace", watched_rename)
    dxm.run(toy_store, run, "cca", block_rows=150)
    assert manifests
    assert not any(manifests)
    assert names() <= synced_names
    assert not list(run.rglob("dxm-scratch-*"))


@pytest.mark.synced
def test_a_disk_without_hard_links_locks_or_synced_folders(tmp_path, monkeypatch):
    def unsupported(*args, **options):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    for name in ("os.link", "os.fsync", "os.chmod", "fcntl.flock"):
        monkeypatch.setattr(name, unsupported)
    monkeypatch.setattr(obstore, "put", unsupported)  # whose own call of link() can't be patched
    for seed in (0, 1):
        dxm.import_dataset(save_toy(tmp_path / "toy.npz", seed), tmp_path / "data", overwrite=True)
    assert dxm.info(tmp_path / "data", verify=True)["complete"]
    assert len(list(tmp_path.glob("data/edition-*"))) == 1


def test_no_room_for_a_folder_is_the_machines_fault(tmp_path, monkeypatch):
    def full(*args, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    source = save_toy(tmp_path / "toy.npz")
    monkeypatch.setattr(os, "mkdir", full)
    message = command("import", source, "-o", tmp_path / "data", status=1).stderr
    assert "No space left on device. Check space and permissions on the disk at /" in message


def test_deleting_where_a_missing_key_is_an_error(tmp_path, monkeypatch):
    """obstore's local store behaves in this as GCS and Azure do."""
    strict = obstore.store.LocalStore(tmp_path)
    monkeypatch.setattr(obstore.store, "from_url", lambda url, **options: strict)
    files = Files(f"gs://bucket/{tmp_path.name}")
    for number in range(100):
        files.write(f"old/c.{number}", b"")
    files.write("old2", b"")
    delete = obstore.delete

    def after_another_has_deleted_one(store, keys):
        (tmp_path / "old/c.0").unlink(missing_ok=True)
        for key in sorted(keys):
            delete(store, key)

    monkeypatch.setattr(obstore, "delete", after_another_has_deleted_one)
    files.delete("old")
    files.delete("absent")
    assert files.keys("") == ["old2"]


class Bucket(BaseHTTPRequestHandler):
    """Enough of S3 for single objects. It stalls ``stalls`` times, and pauses in each transfer."""

    def log_message(self, *args):
        pass

    def do_PUT(self):
        server = self.server
        time.sleep(server.pause)
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["If-None-Match"] and self.path in server.objects:
            return self.answer(412)
        server.objects[self.path] = body
        return self.answer(200)

    def do_GET(self):
        self.answer(200, self.server.objects.get(self.path, b""))

    def answer(self, status, body=b""):
        server = self.server
        server.signatures.append(self.headers["Authorization"])
        if server.stalls:
            server.stalls -= 1
            server.ended.wait()
            return
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()
        with suppress(OSError):
            for start in range(0, len(body), 1 << 18):
                time.sleep(server.pause / 8)
                self.wfile.write(body[start : start + (1 << 18)])


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Bucket)
    vars(server).update(objects={}, signatures=[], stalls=0, pause=0, ended=threading.Event())
    server.url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.ended.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def impatient(monkeypatch):
    """The real limits in their real order, but a hundred times shorter."""
    monkeypatch.setattr(buckets, "SILENCE_SECONDS", buckets.SILENCE_SECONDS / 100)
    monkeypatch.setitem(buckets.RETRIES, "retry_timeout", buckets.RETRIES["retry_timeout"] / 100)


def test_a_stalled_request_is_sent_again(bucket, impatient):
    files = Files("s3://bucket/store")
    bucket.stalls = 1
    files.write("key", b"value")
    bucket.stalls = 1
    assert files.read("key") == b"value"
    bucket.stalls = 1
    assert files.create("lease", b"mine")
    assert not files.create("lease", b"another's")
    bucket.stalls = buckets.ATTEMPTS
    with pytest.raises(dxm.JobError, match="Can't read s3://bucket/store/key"):
        files.read("key")


def test_a_refusal_gives_the_servers_reason(bucket, monkeypatch):
    body = b'<?xml version="1.0"?>\n<Error><Message>The bucket does not exist</Message></Error>'
    monkeypatch.setattr(Bucket, "do_GET", lambda self: self.answer(404, body))
    with pytest.raises(dxm.JobError, match=r"s3://absent/run/: The bucket does not exist\. Check"):
        dxm.info("s3://absent/run")


def test_a_large_chunk_crosses_a_slow_link(bucket, impatient, monkeypatch):
    monkeypatch.setattr(buckets, "ATTEMPTS", 1)
    files, chunk = Files("s3://bucket/store"), os.urandom(1 << 22)
    bucket.pause = 0.4
    files.write("chunk", chunk)
    assert files.read("chunk") == chunk


@pytest.fixture
def profiles(bucket, tmp_path, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.delenv(name)
    # Any search for a machine's role would come to the mock, and be counted.
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", bucket.url)
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", bucket.url)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("BOTO_CONFIG", str(tmp_path / "absent"))
    return tmp_path


def test_the_profiles_of_aws_configure(bucket, profiles, monkeypatch):
    keys = "[{0}]\naws_access_key_id = {0}-key\naws_secret_access_key = secret\n"
    (profiles / "credentials").write_text(keys.format("default") + keys.format("lab"))
    (profiles / "config").write_text("[profile lab]\nregion = eu-north-1\n")
    files = Files("s3://bucket/store")
    files.write("key", b"")
    assert "Credential=default-key/" in bucket.signatures[-1]
    monkeypatch.setenv("AWS_PROFILE", "lab")
    files.write("key", b"")
    assert "Credential=lab-key/" in bucket.signatures[-1]
    assert "/eu-north-1/s3/" in bucket.signatures[-1]
    monkeypatch.setenv("AWS_PROFILE", "typo")
    assert "(typo) could not be found" in refusal("info", files.url)


def test_without_credentials_no_request_is_sent(bucket, profiles):
    assert "no credentials for S3" in refusal("info", "s3://bucket/store")
    assert not bucket.signatures


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "token", "role ARN"),
        ("AWS_SKIP_SIGNATURE", "false", "no credentials for S3"),
    ],
)
def test_half_a_setting_does_not_lead_to_the_machines_role(
    bucket, profiles, monkeypatch, name, value, cause
):
    monkeypatch.setenv(name, value)
    assert cause in refusal("info", "s3://bucket/store")
    assert not bucket.signatures


def test_a_containers_role_needs_no_token_file(bucket, profiles, monkeypatch):
    keys = {"AccessKeyId": "pod-key", "SecretAccessKey": "secret", "Token": "session"}
    bucket.objects["/role"] = json.dumps(keys | {"Expiration": "2999-01-01T00:00:00Z"}).encode()
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{bucket.url}/role")
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN", "pod-token")
    refusal("info", "s3://bucket/store")
    assert bucket.signatures[0] == "pod-token"
    assert "Credential=pod-key/" in bucket.signatures[-1]


def test_a_claim_that_races_a_deletion_is_sent_again(bucket, monkeypatch):
    """S3 then answers 409, although nobody has the key."""
    conflicts, put = [409], Bucket.do_PUT

    def conflict_once(self):
        if not conflicts:
            return put(self)
        self.rfile.read(int(self.headers["Content-Length"]))
        return self.answer(conflicts.pop())

    monkeypatch.setattr(Bucket, "do_PUT", conflict_once)
    monkeypatch.setattr(Bucket, "do_GET", lambda self: self.answer(404))
    assert Files("s3://bucket/store").create("lease", b"mine")
    assert list(bucket.objects.values()) == [b"mine"]


def test_a_conditional_put_outlasts_many_broken_connections(bucket, monkeypatch):
    breaks = list(range(5))
    put = Bucket.do_PUT
    monkeypatch.setattr(Bucket, "do_PUT", lambda self: breaks.pop() if breaks else put(self))
    assert Files("s3://bucket/store").create("key", b"value")
    assert (breaks, list(bucket.objects.values())) == ([], [b"value"])
