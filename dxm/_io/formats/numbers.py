"""Numbers and vectors that are written as text."""

import re

NUMBER = r"(?i)[+-]?(\d+([.,]\d*)*|[.,]\d+)([eE][+-]?\d+)?|[+-]?(nan|inf|infinity)|true|false"
#: A column of "1 234" or "12%" is a feature that can't be read, not text.
DRESSED_NUMBER = r"[+\-−($€£]*\d[\d\s.,'’\xa0]*[%)$€£]?"
MISSING = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "?", "-")
#: As NumPy, PyTorch, Python, JSON and PostgreSQL print one.
PRINTED_VECTOR = r"(\w+\()?[\[{(]+\s*(np\.\w+\(|[+-]?[\d.]|nan|-?inf)[^\[\]{}]*[\]})]+(,[^\[]*\))?"


def is_number(cell: str) -> bool:
    return re.fullmatch(NUMBER, cell) is not None


def is_meant_as_number(cell: str) -> bool:
    return is_number(cell) or re.fullmatch(DRESSED_NUMBER, cell) is not None


def is_printed_vector(cell: str) -> bool:
    if not cell.endswith(("]", "}", ")")) or not re.fullmatch(PRINTED_VECTOR, cell):
        return False
    words = re.findall(r"[^\W\d]{2,}", re.sub(r"^\w+\(|np\.\w+|,\s*\w+=.*", "", cell))
    return set(words) <= {"nan", "inf", "NaN", "None", "null"} and not is_meant_as_number(cell)
