"""A fit stays under the method's own estimate of its memory, on synthetic data of each shape."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from helpers import refusal
from scipy import io, sparse

import dxm

CLASSES = [getattr(dxm, name) for name in dxm.__all__]
BUILT_IN = [c for c in CLASSES if isinstance(c, type) and dxm.Method in c.__mro__[1:]]

pytestmark = pytest.mark.filterwarnings("ignore::dxm.DxmWarning")


def dense(n_rows, width, n_classes, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(n_classes, width))[np.arange(n_rows) % n_classes]
    return (centres + rng.normal(size=(n_rows, width))).astype(np.float32)


def words(n_rows, width, n_classes):
    """Twelve words a row, of which four are from its class's twenty."""
    rng = np.random.default_rng(0)
    columns = rng.integers(width, size=(n_rows, 12))
    columns[:, :4] = columns[:, :4] % 20 + 20 * (np.arange(n_rows)[:, None] % n_classes)
    rows = np.repeat(np.arange(n_rows), 12)
    return sparse.csr_array((np.ones(rows.size), (rows, columns.ravel())), (n_rows, width))


#: The rows, the classes, what makes the texts, and their width.
SHAPES = {
    "dense": (700, 4, dense, 128),
    "wide": (60, 4, words, 20_000),
    "classes": (400, 200, dense, 16),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("parent", BUILT_IN, ids=lambda cls: cls.__name__.lower())
def test_the_peak_stays_under_the_estimate(parent, shape):
    estimates = []

    class Estimating(parent):
        def estimate_memory(self, data):
            estimates.append(super().estimate_memory(data))
            return estimates[-1]

    n_rows, n_classes, make, width = SHAPES[shape]
    text = make(n_rows, width, n_classes)
    image = text if parent is dxm.Cosine else dense(n_rows, 16, n_classes, seed=1)
    labels = np.arange(n_rows) % n_classes
    quick = {"max_iter": 1, "n_atoms": 16}
    model = Estimating(**{k: quick[k] for k in parent().get_params() if k in quick})
    # Imports and compiled kernels are counted apart, as an idle worker's memory.
    model.fit({"image": image[:12], "text": text[:12]}, labels[:12] % 2).transform(text[:2], "text")
    tracemalloc.start()
    try:
        model.fit({"image": image, "text": text}, labels).transform(text[:64], "text")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < estimates[-1]


def save_wide(path, n_rows, width):
    arrays = {"I": dense(n_rows + 100, 16, 10), "T": words(n_rows + 100, width, 10)}
    arrays["L"] = np.arange(n_rows + 100)[:, None] % 10 + 1
    parts = {f"{name}_tr": rows[:n_rows] for name, rows in arrays.items()}
    io.savemat(path, parts | {f"{name}_te": rows[n_rows:] for name, rows in arrays.items()})
    return dxm.import_dataset(path, path.with_suffix(".zarr"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_the_default_method_on_wide_sparse_rows(tmp_path):
    """One dense copy of the training texts would pass the limit."""
    save_wide(tmp_path / "wide.mat", 1000, 200_000)
    script = f"""
import dxm
with dxm.Cluster(workers=0, memory_limit="1.5GB"):
    result = dxm.run({str(tmp_path / "wide.zarr")!r}, {str(tmp_path / "run")!r}, "ksrsm")
[peak] = [line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")]
print(result.scores["text->image"]["map"], peak)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    figure, kibibytes = map(float, printed.stdout.split())
    assert figure > 0.9
    assert 1024 * kibibytes < 1.5e9


@pytest.mark.parametrize("preprocess", ["auto", "standard", "unit", "none"])
def test_wide_rows_that_stay_sparse_score_as_narrow_ones_do(preprocess):
    """Columns that no row uses change nothing."""
    image, text = dense(60, 8, 3), words(60, 200, 3).tolil()
    text[:, 199] = 1e6 + np.arange(60)[:, None] if preprocess == "standard" else 0
    text[7] = 0
    scores = []
    for width in (200, 6000):
        rows = sparse.csr_array(text)
        rows.resize((60, width))
        model = dxm.PLS(preprocess=preprocess).fit({"image": image, "text": rows})
        scores.append(model.similarity(image, rows, "image", "text"))
    np.testing.assert_allclose(*scores, atol=1e-5)


def test_a_method_that_cannot_fit_is_refused_before_it_starts(tmp_path):
    save_wide(tmp_path / "wide.mat", 2100, 300)
    run = ("run", tmp_path / "wide.zarr", "-o", tmp_path / "run", "--method", "jfssl")
    assert "This job needs about" in refusal(*run, "--workers", 1, "--memory-limit", "700MB")
    assert not (tmp_path / "run").exists()
