"""Word counts, TF-IDF and LDA topics."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from dxm._data.matrices import Matrix, unit_rows
from dxm._errors import InputError

WORDS, TOPICS = 5000, 100


def fit(kind: str, texts: list[str], size: int | None, seed: int) -> dict[str, Any]:
    counter = CountVectorizer(
        stop_words="english", max_features=WORDS if kind == "lda" else size or WORDS
    )
    try:
        counts = counter.fit_transform(texts)
    except ValueError:
        raise InputError(
            "The training texts hold no words but the commonest English ones."
        ) from None
    state: dict[str, Any] = {"vocabulary": counter.get_feature_names_out().astype(str)}
    if kind == "tfidf":
        state["idf"] = TfidfTransformer().fit(counts).idf_
    elif kind == "lda":
        model = LatentDirichletAllocation(size or TOPICS, max_iter=30, random_state=seed).fit(
            counts
        )
        state |= {"topics": model.components_, "exp_topics": model.exp_dirichlet_component_}
    return state


def load(state: dict[str, Any]) -> Callable[[list[str]], Matrix]:
    counter = CountVectorizer(vocabulary=list(state["vocabulary"]), dtype=np.float64)

    def encode(texts: list[str]) -> Matrix:
        counts = sparse.csr_array(counter.transform(texts))
        if "idf" in state:
            return unit_rows(sparse.csr_array(counts * state["idf"]))
        return _topic_model(state).transform(counts) if "topics" in state else counts

    return encode


def _topic_model(state: dict[str, Any]) -> LatentDirichletAllocation:
    model = LatentDirichletAllocation(len(state["topics"]))
    model.components_, model.exp_dirichlet_component_ = state["topics"], state["exp_topics"]
    model.doc_topic_prior_ = 1 / len(state["topics"])
    return model
