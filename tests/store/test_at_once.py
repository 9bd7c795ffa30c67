"""Calls that wait for a bucket overlap. A barrier shows that, so nothing here is timed."""

import threading
import time

import numpy as np
import obstore
import pytest
from scipy import sparse

from dxm._store import buckets
from dxm._store.at_once import at_once, before_waiting
from dxm._store.files import Files
from dxm._store.trees import StoredTree, existing


def test_calls_that_never_wait_stay_in_their_thread():
    threads = at_once(lambda _: threading.current_thread(), range(5))
    assert threads == [threading.current_thread()] * 5


def test_calls_that_wait_overlap_even_within_others():
    all_have_begun = threading.Barrier(12, timeout=60)

    def request(number):
        before_waiting()
        all_have_begun.wait()
        return number

    table = np.arange(12).reshape(3, 4).tolist()
    assert at_once(lambda row: at_once(request, row), table) == table


def test_no_more_calls_overlap_than_were_allowed():
    in_threes = threading.Barrier(3, timeout=60)

    def request(_):
        before_waiting()
        in_threes.wait()
        return threading.current_thread()

    assert len(set(at_once(request, range(30), most=3))) == 3


def test_a_failure_is_raised_when_the_other_calls_have_ended():
    both_have_begun, ended = threading.Barrier(2, timeout=60), []

    def request(number):
        before_waiting()
        both_have_begun.wait()
        if number == 0:
            raise KeyError(number)
        time.sleep(0.05)
        ended.append(number)

    with pytest.raises(KeyError):
        at_once(request, range(4), most=2)
    assert ended == [1]


@pytest.fixture
def bucket(monkeypatch):
    """Files in memory. Given ``waves``, requests are answered only in groups of these sizes."""
    store, waves = obstore.store.MemoryStore(), []

    def request(url, send, upload_bytes):
        if waves:
            waves[0].wait()
        return send(store)

    def expect(*sizes):
        waves[:] = [threading.Barrier(size, lambda: waves.pop(0), 60) for size in sizes]
        return waves

    monkeypatch.setattr(buckets, "request", request)
    return Files("s3://bucket/store"), expect


def test_a_tree_is_saved_and_loaded_in_two_round_trips(bucket):
    files, expect = bucket
    rows = np.arange(300.0).reshape(100, 3)
    tree = StoredTree(files, "tree")
    waves = expect(2 * 5, 1)  # five arrays, each with a chunk and its metadata
    tree.save({"dense": [rows, -rows], "sparse": sparse.csr_array(rows)})
    assert not waves
    waves = expect(1, 5)
    loaded = tree.load()
    assert not waves
    np.testing.assert_array_equal(loaded["dense"], [rows, -rows])
    np.testing.assert_array_equal(loaded["sparse"].toarray(), rows)


def test_one_listing_shows_that_no_tree_exists(bucket):
    files, expect = bucket
    trees = [StoredTree(files, f"scratch/{number}") for number in range(50)]
    waves = expect(1, 1)
    assert existing(trees) == set()
    assert len(waves) == 1
    expect()
    trees[3].save([1])
    files.write(f"{trees[4].path}/values/c.0", b"")  # begun, but not whole
    assert existing(trees) == {trees[3]}
