"""What a column's cells hold, and how they become texts."""

import re
from typing import Any

import pyarrow as pa

from dxm._data.list_cells import printed_list
from dxm._io.label_values import as_text
from dxm._io.layouts.raw.plan import is_image
from dxm._io.names import SPLIT_WORDS

SAMPLE = 200
FIELDS_OF_TEXT = ("raw", "text", "caption", "sentence")
#: Thai, Lao, Myanmar, Khmer, kana and ideographs: about two characters make a word.
UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]")
WORD = re.compile(r"(?<!\S)\S*[^\W\d_]\S*")


def texts_of(column: pa.ChunkedArray) -> list[str]:
    return [as_text(cell) for cell in column.to_pylist()]


def sample_of(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cells from all over the column."""
    return column[:: max(len(column) // SAMPLE, 1)] if len(column) > SAMPLE else column


def sampled_texts(column: pa.ChunkedArray) -> list[str]:
    """Those that aren't empty."""
    return list(filter(None, texts_of(sample_of(column))))


def is_url(text: str) -> bool:
    return "://" in text or text.startswith("//")


def names_images(column: pa.ChunkedArray) -> bool:
    cells = sampled_texts(column)
    return 2 * sum(is_image(cell) and not is_url(cell) for cell in cells) > len(cells)


def names_splits(column: pa.ChunkedArray) -> bool:
    cells = [cell.lower() for cell in sampled_texts(column)]
    splits = [SPLIT_WORDS[cell] for cell in cells if cell in SPLIT_WORDS]
    return "train" in splits and len(set(splits)) > 1 and len(splits) > 0.75 * len(cells)


def holds_sentences(column: pa.ChunkedArray) -> bool:
    """Three words or more, and not the same few again and again, as a licence or a place is."""
    rows = captions_of(sample_of(column))
    texts = [text for captions in rows for text in captions if text]
    if any(text.startswith("{") for text in texts):
        return False
    long = [text for text in texts if _n_words(text) >= 3 and not is_image(text)]
    return 2 * len(long) > len(texts) and 3 * len(set(long)) > len(long)


def holds_few_names(column: pa.ChunkedArray) -> bool:
    """A few values that each recur, as classes do."""
    cells = sampled_texts(column)
    return 1 < len(set(cells)) <= len(cells) / 3


def _n_words(text: str) -> int:
    return len(WORD.findall(text)) + len(UNSPACED.findall(text)) // 2


def captions_of(column: pa.ChunkedArray) -> list[list[str]]:
    """Each cell's texts. A list holds several, unless it is one of tags or tokens."""
    cells = column.to_pylist()
    lists = _printed_lists(cells) or [_listed(cell) for cell in cells]
    texts = [text for cell in lists for text in cell if text]
    if 2 * sum(_n_words(text) > 1 for text in texts) > len(texts):
        return lists
    return [
        [cell.strip() if isinstance(cell, str) else " ".join(words)]
        for cell, words in zip(cells, lists, strict=True)
    ]


def _listed(cell: Any) -> list[str]:
    if isinstance(cell, dict):
        fields = [name for name in FIELDS_OF_TEXT if name in cell]
        return _listed(cell[fields[0]]) if fields else [str(cell)]
    if isinstance(cell, list):
        return [" ".join(_listed(part)) for part in cell]
    return [as_text(cell)]


def _printed_lists(cells: list[Any]) -> list[list[str]] | None:
    """Lists as pandas writes them into a text table, if every cell is one."""
    lists = []
    for cell in cells:
        if cell and not (isinstance(cell, str) and cell.startswith("[")):
            return None
        parsed = printed_list(cell or "[]")
        if parsed is None:
            return None
        lists.append(_listed(parsed))
    return lists
