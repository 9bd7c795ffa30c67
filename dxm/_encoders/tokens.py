"""Cutting a text into the words that the word encoders count."""

import re
import unicodedata
from functools import cache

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
