"""Literal search: which texts hold some words, whatever their case or accents.

A *word* is a run of letters or of digits, so IMG_0042.jpg has three. In scripts that put no spaces
between words, each character counts as one. A *phrase* is words that must follow each other: those
of a query that stand between quotes, or that no space parts.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dxm._data.labels import Labels
from dxm._data.metadata import TEXT, Kind, as_python, entry_text

Phrase: TypeAlias = tuple[str, ...]

#: Thai, Lao, Burmese, Khmer, Japanese, Chinese, and Korean, whose particles join their words.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
#: The accents of Latin, Greek and Cyrillic, the vowel points of Hebrew and Arabic, and signs that
#: only change how a word is drawn.
ACCENTS = "\xad\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u0640\u064b-\u065f\ufe00-\ufe0f"
PUNCTUATION = "\x00-\xbf\u060c\u061f\u0964\u2000-\u206f\u3000-\u303f\u30fb"
WORD = re.compile(rf"\d+|(?:[^\W\d_{UNSPACED}][{ACCENTS}]*)+|[^\s{PUNCTUATION}{ACCENTS}]")
ASCII_WORD = re.compile(r"[0-9]+|[a-z]+")
ACCENT = re.compile(f"[{ACCENTS}]")
#: Letters that Unicode doesn't take apart.
PLAIN_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"}
)
PHRASE = re.compile(r"""["“„«][^"“”„«»]*["”“»]|\S+""")
#: A word that nobody types. It keeps a phrase from running from one cell into the next.
BETWEEN = pa.scalar(" ␞ ", TEXT)
#: A text with such a character may hold any word, once its case and accents are gone.
NOT_PLAIN = r"(?-i:[^\x00-\x7f␞])"
SIFTING_WORDS = 3


def words_in(text: str) -> list[str]:
    """In lower case, and without accents."""
    if text.isascii():
        return ASCII_WORD.findall(text.lower())
    bare = ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold())
    return WORD.findall(unicodedata.normalize("NFC", bare).translate(PLAIN_LETTERS))


def phrases_in(query: str) -> list[Phrase]:
    phrases = (tuple(words_in(part)) for part in PHRASE.findall(query.replace("␞", " ")))
    return list(dict.fromkeys(filter(None, phrases)))


def occurrences(text: str, phrases: Sequence[Phrase]) -> Iterator[tuple[Phrase, int, int]]:
    """Each phrase that a text holds, with the start and the end of each place where it does."""
    spans = [(word, found.span()) for found in WORD.finditer(text) for word in words_in(found[0])]
    words = tuple(word for word, _ in spans)
    for first in range(len(words)):
        for phrase in phrases:
            if words[first : first + len(phrase)] == phrase:
                (_, (start, _)), (_, (_, stop)) = spans[first], spans[first + len(phrase) - 1]
                yield phrase, start, stop


class WordIndex:
    """For each word of some texts, its positions among all of their words end to end."""

    def __init__(self, texts: pa.Array) -> None:
        # Python looks at each distinct piece between spaces once, and Arrow at all of them.
        pieces = pc.utf8_split_whitespace(texts.fill_null(""))
        distinct = pieces.flatten().dictionary_encode()
        split = pa.array(map(words_in, distinct.dictionary.to_pylist()), pa.list_(TEXT))
        words = split.flatten().dictionary_encode()
        codes = pa.LargeListArray.from_arrays(split.offsets, words.indices).take(distinct.indices)
        #: The position of each text's first word, and then the number of all words.
        self._starts = codes.offsets.to_numpy()[pieces.offsets.to_numpy()]

        order = pc.sort_indices(words.dictionary)
        self._words = words.dictionary.take(order)
        ranks = np.argsort(order.to_numpy()).astype(np.int32)[codes.flatten().to_numpy()]
        cells = (np.ones(len(ranks), bool), (ranks, np.arange(len(ranks), dtype=np.int32)))
        by_word = sparse.csr_array(cells, shape=(len(self._words), len(ranks)))  # a counting sort
        self._edges, self._positions = by_word.indptr, by_word.indices
        self._starts = self._starts.astype(self._positions.dtype)

    def holding(self, phrases: Sequence[Phrase]) -> np.ndarray:
        """For each text, whether it holds all of the phrases."""
        mask = np.zeros(len(self._starts) - 1, bool)
        texts = np.arange(len(mask))
        by_word = [list(map(self._positions_of, phrase)) for phrase in phrases]
        for positions in sorted(by_word, key=lambda positions: min(map(len, positions))):
            found = _in_a_row(positions)
            if not len(found) or not len(texts):
                return mask
            starts = self._starts[texts]
            first = found.take(found.searchsorted(starts), mode="clip")
            texts = texts[(first >= starts) & (first + len(positions) <= self._starts[texts + 1])]
        mask[texts] = True
        return mask

    def _positions_of(self, word: str) -> np.ndarray:
        rank = bisect_left(self._words, word, key=lambda known: known.as_py())
        if rank == len(self._words) or self._words[rank].as_py() != word:
            return self._positions[:0]
        return self._positions[self._edges[rank] : self._edges[rank + 1]]


def holding_once(texts: pa.Array, phrases: Sequence[Phrase]) -> np.ndarray:
    """As ``WordIndex.holding``, but only the texts that may hold the words are indexed."""
    mask = np.zeros(len(texts), bool)
    rows = np.arange(len(texts))
    words = dict.fromkeys(word for phrase in phrases for word in phrase)
    for word in sorted(words, key=len, reverse=True)[:SIFTING_WORDS]:
        pattern = NOT_PLAIN
        if word.isascii():
            apart = "[^0-9]" if word.isdigit() else "[^a-z]"
            pattern += f"|(^|{apart}){word}({apart}|$)"
        may_hold = pc.match_substring_regex(texts, pattern, ignore_case=True).fill_null(False)
        texts, rows = texts.filter(may_hold), rows[np.asarray(may_hold)]
    mask[rows] = WordIndex(texts).holding(phrases)
    return mask


def _in_a_row(positions: list[np.ndarray]) -> np.ndarray:
    """Where a phrase starts, from the positions of each of its words."""
    (step, rarest), *others = sorted(enumerate(positions), key=lambda pair: len(pair[1]))
    starts = rarest - step
    for step, own in others:
        starts = starts[own.take(own.searchsorted(starts + step), mode="clip") == starts + step]
    return starts


def cells_as_texts(cells: pa.Array, kind: Kind) -> pa.Array:
    if kind != "list":
        return cells.cast(TEXT)
    distinct = cells.dictionary_encode()
    lists = (as_python(text, kind) for text in distinct.dictionary.to_pylist())
    entries = [list(filter(None, map(entry_text, one))) for one in lists]
    return pc.binary_join(pa.array(entries, pa.list_(TEXT)), BETWEEN).take(distinct.indices)


def labels_as_texts(labels: Labels) -> pa.Array:
    names = pa.array(map(str, labels.classes), TEXT).take(labels.matrix.indices)
    return pc.binary_join(pa.LargeListArray.from_arrays(labels.matrix.indptr, names), BETWEEN)


def side_by_side(columns: Sequence[pa.Array]) -> pa.Array:
    """One text for each row, of its cells in all of the columns."""
    return pc.binary_join_element_wise(*(cells.fill_null("") for cells in columns), BETWEEN)
