"""A forked child can use dxm after its parent has."""

import multiprocessing
import threading

import numpy as np
import pytest
from distributed import Client
from helpers import save_toy
from sklearn.cluster import KMeans

import dxm

pytestmark = [
    pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def in_a_forked_child(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(timeout=60)


def run_and_search(data, output):
    scores = dxm.run(data, output, "cca").scores
    return scores, dxm.search(output, source="text", rows=0).results


def test_on_a_local_disk(toy_store, tmp_path):
    expected = run_and_search(toy_store, tmp_path / "parent")
    assert in_a_forked_child(run_and_search, toy_store, tmp_path / "child") == expected


def test_on_s3(s3, tmp_path):
    data = f"{s3}/data"
    dxm.import_dataset(save_toy(tmp_path / "toy.npz"), data)
    expected = run_and_search(data, f"{s3}/parent")
    assert in_a_forked_child(run_and_search, data, f"{s3}/child") == expected
    assert dxm.info(f"{s3}/child", verify=True)["complete"]


def test_while_the_parent_has_workers(toy_store, two_workers, tmp_path):
    with dxm.Cluster(scheduler=two_workers):
        expected = run_and_search(toy_store, tmp_path / "parent")
        assert in_a_forked_child(run_and_search, toy_store, tmp_path / "first") == expected
    with Client(two_workers):
        assert in_a_forked_child(run_and_search, toy_store, tmp_path / "second") == expected


class Clusters(dxm.Encoder):
    """k-means runs on OpenMP's threads, as the vocabulary of ``sift`` does."""

    def fit(self, items):
        KMeans(2, n_init=1, random_state=0).fit(np.arange(4000.0).reshape(-1, 2))
        return self

    def transform(self, items):
        return [[len(text)] for text in items]


def extract(table, output):
    data = dxm.extract(table, output, text_encoder=Clusters, test_size=0)
    return data["train"].features["text"][:].tolist()


def test_after_the_parent_has_used_openmp(tmp_path):
    table = tmp_path / "texts.csv"
    table.write_text("text\na red bus\nboats\n")
    Clusters().fit([])
    assert in_a_forked_child(extract, table, tmp_path / "child") == [[9], [5]]


LOADING = threading.Event()
FORKED = threading.Event()


class SlowToLoad(dxm.CCA):
    def __init__(self):
        super().__init__()
        if threading.current_thread().name == "loader":
            LOADING.set()
            FORKED.wait(100)


def test_while_another_thread_loads_a_model(toy_store, tmp_path):
    expected = run_and_search(toy_store, tmp_path / "parent")
    dxm.fit(toy_store, tmp_path / "model", SlowToLoad)
    arguments = (tmp_path / "model", toy_store, tmp_path / "index")
    options = {"method": SlowToLoad, "split": "test"}
    loader = threading.Thread(target=dxm.index, name="loader", args=arguments, kwargs=options)
    loader.start()
    try:
        assert LOADING.wait(60)
        assert in_a_forked_child(run_and_search, toy_store, tmp_path / "child") == expected
    finally:
        FORKED.set()
        loader.join()
