"""Word counts, TF-IDF and LDA topics."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from dxm._data.matrices import Matrix, unit_rows
from dxm._encoders.built_in import BuiltIn
from dxm._errors import InputError

WORDS = 5000


class BagOfWords(BuiltIn):
    """Counts of the ``size`` most frequent training words, apart from English stop words."""

    modality = "text"
    fit_items = 200_000
    _name = "bow"

    def __init__(self, *, size: int = WORDS) -> None:
        self.size = size

    def fit(self, items: Sequence[str]) -> Self:
        self.vocabulary_, _ = _learn_vocabulary(items, self.size)
        return self

    def transform(self, items: Sequence[str]) -> Matrix:
        return _counts(items, self.vocabulary_)


class TfIdf(BuiltIn):
    """Counts of ``size`` words, weighted by how few training texts hold each, at unit length."""

    modality = "text"
    fit_items = 200_000
    _name = "tfidf"

    def __init__(self, *, size: int = WORDS) -> None:
        self.size = size

    def fit(self, items: Sequence[str]) -> Self:
        self.vocabulary_, counts = _learn_vocabulary(items, self.size)
        self.idf_ = TfidfTransformer().fit(counts).idf_
        return self

    def transform(self, items: Sequence[str]) -> Matrix:
        weighted = _counts(items, self.vocabulary_) * self.idf_
        return unit_rows(sparse.csr_array(weighted))


class Topics(BuiltIn):
    """A text's shares of ``size`` topics, by latent Dirichlet allocation."""

    modality = "text"
    fit_items = 50_000
    _name = "lda"

    def __init__(self, *, size: int = 100, random_state: int = 0) -> None:
        self.size = size
        self.random_state = random_state

    def fit(self, items: Sequence[str]) -> Self:
        self.vocabulary_, counts = _learn_vocabulary(items, WORDS)
        model = LatentDirichletAllocation(self.size, max_iter=30, random_state=self.random_state)
        model.fit(counts)
        self.topics_ = model.components_
        self.exp_topics_ = model.exp_dirichlet_component_
        return self

    def transform(self, items: Sequence[str]) -> np.ndarray:
        n_topics = len(self.topics_)
        model = LatentDirichletAllocation(n_topics)
        model.components_ = self.topics_
        model.exp_dirichlet_component_ = self.exp_topics_
        model.doc_topic_prior_ = 1 / n_topics
        return model.transform(_counts(items, self.vocabulary_))


def _learn_vocabulary(texts: Sequence[str], size: int) -> tuple[np.ndarray, Matrix]:
    """The words, and their counts in these texts."""
    counter = CountVectorizer(stop_words="english", max_features=size)
    try:
        counts = counter.fit_transform(texts)
    except ValueError:
        raise InputError(
            "The training texts hold no words but the commonest English ones."
        ) from None
    return counter.get_feature_names_out().astype(str), counts


def _counts(texts: Sequence[str], vocabulary: np.ndarray) -> Matrix:
    counter = CountVectorizer(vocabulary=list(vocabulary), dtype=np.float64)
    return sparse.csr_array(counter.transform(texts))
