"""Cutting texts into words, and the encoders that count them: bag of words, TF-IDF and LDA."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from dxm._data.matrices import Matrix, unit_rows
from dxm._encoders.built_in import BuiltInEncoder
from dxm._errors import InputError

#: The kinds of cutting. Their names are part of the format.
LETTERS_ONLY = "letters"
ANY_SCRIPT = "any script"

#: Scripts without spaces between words. A Chinese character is often a word, a Thai letter never.
IDEOGRAPHS_AND_KANA = (
    "\u3005-\u3007\u3041-\u3096\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff\u31f0-\u31ff"
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
)
THAI_AND_NEIGHBOURS = (
    "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0ecf\u0f40-\u0fbc\u1000-\u103f\u1780-\u17d3"
)
JOINERS = "\u200c\u200d"
VARIATION_SELECTORS = range(0xFE00, 0xFE10)  # these follow emoji, and belong to no word


def words_in(text: str) -> list[str]:
    """Words of two or more characters, and character n-grams where a script has no spaces."""
    found: list[str] = []
    for match in _pattern().finditer(unicodedata.normalize("NFC", text)):
        if match["ideographs"]:
            found += _n_grams(match[0], (1, 2))
        elif match["letters"]:
            found += _n_grams(match[0], (2, 3)) or [match[0]]
        elif len(word := match[0].rstrip(JOINERS)) > 1:
            found.append(word)
    return found


def _n_grams(run: str, sizes: tuple[int, ...]) -> list[str]:
    characters = re.findall(f".[{_marks()}]*", run)
    return [
        "".join(characters[start : start + size])
        for size in sizes
        for start in range(len(characters) - size + 1)
    ]


@cache
def _marks() -> str:
    """Vowel signs and accents, which Python's patterns don't count as parts of words."""
    points = (point for point in range(0x20000) if point not in VARIATION_SELECTORS)
    return "".join(c for c in map(chr, points) if unicodedata.category(c) in ("Mn", "Mc"))


@cache
def _pattern() -> re.Pattern[str]:
    letter = rf"[^\W{IDEOGRAPHS_AND_KANA}{THAI_AND_NEIGHBOURS}]"
    return re.compile(
        f"(?P<ideographs>[{IDEOGRAPHS_AND_KANA}]+)"
        f"|(?P<letters>[{THAI_AND_NEIGHBOURS}]+)"
        f"|{letter}(?:{letter}|[{_marks()}{JOINERS}])*"
    )


WORDS = 5000


class _Words(BuiltInEncoder):
    """An encoder that counts the words of a vocabulary."""

    modality = "text"

    def _learn_vocabulary(self, texts: Sequence[str], size: int) -> Matrix:
        """Choose the words, and return their counts in these texts."""
        self.tokens_ = ANY_SCRIPT
        counter = self._counter(stop_words="english", max_features=size)
        try:
            counts = counter.fit_transform(texts)
        except ValueError:
            raise InputError(
                "The training texts hold no words but the commonest English ones."
            ) from None
        self.vocabulary_ = counter.get_feature_names_out().astype(str)
        return counts

    def _counts(self, texts: Sequence[str]) -> Matrix:
        counter = self._counter(vocabulary=list(self.vocabulary_), dtype=np.float64)
        return sparse.csr_array(counter.transform(texts))

    def _counter(self, **options: Any) -> CountVectorizer:
        if self.tokens_ == LETTERS_ONLY:
            return CountVectorizer(**options)
        return CountVectorizer(tokenizer=words_in, token_pattern=None, **options)

    def _weights(self) -> Iterable[np.ndarray]:
        """The same words with the same weights are the same features, however they were cut."""
        return [value for value in super()._weights() if not isinstance(value, str)]


class BagOfWords(_Words):
    """Counts of the ``size`` most frequent training words, apart from English stop words."""

    fit_items = 200_000
    _name = "bow"

    def __init__(self, *, size: int = WORDS) -> None:
        self.size = size

    def fit(self, items: Sequence[str]) -> Self:
        self._learn_vocabulary(items, self.size)
        return self

    def transform(self, items: Sequence[str]) -> Matrix:
        return self._counts(items)


class TfIdf(BagOfWords):
    """Counts of ``size`` words, weighted by how few training texts hold each, at unit length."""

    _name = "tfidf"

    def fit(self, items: Sequence[str]) -> Self:
        counts = self._learn_vocabulary(items, self.size)
        self.idf_ = TfidfTransformer().fit(counts).idf_
        return self

    def transform(self, items: Sequence[str]) -> Matrix:
        weighted = self._counts(items) * self.idf_
        return unit_rows(sparse.csr_array(weighted))


class Topics(_Words):
    """A text's shares of ``size`` topics, by latent Dirichlet allocation."""

    fit_items = 50_000
    _name = "lda"

    def __init__(self, *, size: int = 100, random_state: int = 0) -> None:
        self.size = size
        self.random_state = random_state

    def fit(self, items: Sequence[str]) -> Self:
        counts = self._learn_vocabulary(items, WORDS)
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
        return model.transform(self._counts(items))
