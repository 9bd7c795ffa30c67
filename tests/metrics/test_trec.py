"""trec_eval must score the order that a run file has."""

import numpy as np
import pytest

import dxm
from dxm._metrics.trec import strictly_falling


def as_trec_eval_sorts(hits):
    """By falling score in single precision, and then by falling id. Ranks are not read."""
    return sorted(hits, key=lambda hit: (np.float32(hit[4]), hit[2]), reverse=True)


def test_tied_hits_keep_their_order(toy_run, tmp_path):
    found = dxm.search(toy_run, source="image", queries=np.zeros((2, 12)), top=150)  # all tie
    found.save(tmp_path / "run.trec")
    lines = [line.split() for line in (tmp_path / "run.trec").read_text().splitlines()]
    for result, hits in zip(found.results, (lines[:150], lines[150:]), strict=True):
        scores = [hit["score"] for hit in result["hits"]]
        assert len(set(scores)) < 150
        assert [hit[2] for hit in hits] == [hit["id"] for hit in result["hits"]]
        assert as_trec_eval_sorts(hits) == hits
        assert [float(hit[4]) for hit in hits] == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize("scale", [0, 1e-60, 1, 1e60])
def test_scores_of_any_size(scale):
    scores = scale * np.array([2, 1 + 1e-12, 1, 1, 0, 0, -1, -1, -2])
    written = np.float32(strictly_falling(scores))
    assert np.isfinite(written).all()
    assert (written[1:] < written[:-1]).all()
