"""Dates as people and programs write them, and as ISO 8601 text.

A date is a month, a day or a moment, with or without a time zone. Text keeps all of these apart,
which no one array type does.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

MONTH_AND_DAY = r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2\d)|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31"
CLOCK = r"([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,9})?)?"
ZONE = r"(Z|[+-]\d\d(:?\d\d)?)"
ISO = rf"^\d{{4}}-(0[1-9]|1[0-2]|({MONTH_AND_DAY})([ T]{CLOCK}{ZONE}?)?)$"
#: Everything that ``as_iso`` reads has this, and most other text doesn't.
LIKELY = (
    r'(?i)^\{"(timestamp|formatted)"|^([a-z]{3,9}\W+)?('
    r"\d{4}\s?[-/.:年]\s?\d\d?(\s?[-/.:月]\s?\d|$)|\d\d?[-/.] ?\d\d?[-/.] ?\d{4}"
    r"|(\d+\w{0,2}\W+(of )?)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\W+\d)"
)
#: How cameras and databases say that there is no date.
BLANK = r"^(0000[:-]00[:-]00([ T]00:00:00)?|NaT)$"

EPOCH = datetime(1970, 1, 1)
MONTHS = "january february march april may june july august september october november december"
WEEKDAY = re.compile(r"(?i)^(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?\b\.?")
TIME = re.compile(
    r"(?i)(?:\s+at\s+|\s+|(?<=\d)T)(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"(?:\s*(?P<half>[ap])\.?m\b\.?)?"
    r"(?:\s*(?:UTC|GMT)?(?P<offset>[+-]\d\d(?::?\d\d)?)\b|\s*(?P<zone>[A-Z]{1,4})\b)?"
)
#: Hours from UTC. Abbreviations with several meanings, such as CST and IST, are not read.
ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
ZONES |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
YEAR_FIRST = re.compile(r"(\d{4})\s?[-/.:年]\s?(\d\d?)\s?[-/.:月]\s?(\d\d?)[.日]?")
YEAR_LAST = re.compile(r"(\d\d?)(?P<mark>[-/.]) ?(\d\d?)(?P=mark) ?(\d{4})")
SHORT_YEAR = re.compile(r"(\d\d?[-/. ]+(\d\d?|[A-Za-z]{3,9})|[A-Za-z]{3,9}\.? \d\d?,?)[-/. ]+\d\d")


def column_as_iso(texts: Sequence[str]) -> list[str | None]:
    """One column's dates, with None for a text that is none or could be either of two.

    A cell such as 13/01/2010 shows that the day comes first in all cells with the same separator,
    unless another shows the opposite.
    """
    orders: dict[str, set[bool]] = {}
    found = [YEAR_LAST.fullmatch(_day_and_time(text)[0]) for text in texts]
    for parts in filter(None, found):
        first, second = int(parts[1]), int(parts[3])
        if (first > 12) != (second > 12) and _numeric_day(parts, None):
            orders.setdefault(parts["mark"], set()).add(first > 12)
    day_first = {mark: order.pop() for mark, order in orders.items() if len(order) == 1}
    return [
        as_iso(text, day_first.get(parts["mark"]) if parts else None)
        for text, parts in zip(texts, found, strict=True)
    ]


def as_iso(text: str, day_first: bool | None = None) -> str | None:
    """None if the text is no date, or if its day, month or century is in doubt."""
    if re.match(ISO, text):
        return text
    if text.startswith("{"):
        return _from_takeout(text)
    written, clock = _day_and_time(text)
    day = _day(written, day_first)
    if day is None or clock is None:
        return day
    with suppress(ValueError, KeyError):
        moment = f"{day} {_clock(clock)}{_zone(clock)}"
        return moment if re.match(ISO, moment) else None
    return None


def year_if_ambiguous(text: str) -> str | None:
    """The year of a date such as 05/06/2015, which has two readings."""
    reading = as_iso(text, day_first=True)
    return reading[:4] if reading and not as_iso(text) else None


def has_short_year(text: str) -> bool:
    return SHORT_YEAR.fullmatch(_day_and_time(text)[0]) is not None


def as_timestamps(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """ISO text as Arrow's days or moments. It stays text if that would invent a day or a zone."""
    for arrow_type in (pa.date32(), *(pa.timestamp(unit) for unit in ("us", "ns"))):
        with suppress(pa.ArrowInvalid):
            return texts.cast(arrow_type)
    offsets = pc.replace_substring_regex(texts.drop_null(), r".*([+-]\d\d):?(\d\d)$", r"\1:\2")
    zones = offsets.unique()
    is_shared = len(zones) == 1 and re.fullmatch(ZONE, zones[0].as_py())
    zone = zones[0].as_py() if is_shared else "UTC"
    for unit in ("us", "ns"):
        with suppress(pa.ArrowInvalid):
            return texts.cast(pa.timestamp(unit, zone))
    return texts


def _day_and_time(text: str) -> tuple[str, re.Match[str] | None]:
    text = WEEKDAY.sub("", text)
    clock = TIME.search(text)
    if clock:
        text = f"{text[: clock.start()]} {text[clock.end() :]}"
    return text.strip(", "), clock


@lru_cache(maxsize=1 << 16)
def _day(text: str, day_first: bool | None) -> str | None:
    if parts := YEAR_FIRST.fullmatch(text):
        return _valid(*map(int, parts.groups()))
    if parts := YEAR_LAST.fullmatch(text):
        return _numeric_day(parts, day_first)
    return _named_day(text)


def _numeric_day(parts: re.Match[str], day_first: bool | None) -> str | None:
    first, second, year = int(parts[1]), int(parts[3]), int(parts[4])
    readings = {True: _valid(year, second, first), False: _valid(year, first, second)}
    possible = set(filter(None, readings.values()))
    if len(possible) == 1:
        return possible.pop()
    return None if day_first is None else readings[day_first]


def _named_day(text: str) -> str | None:
    """With an English month, as in 13 Jan 2010, January 13th, 2010 or May 2020."""
    words = re.split(r"[\s,./-]+", re.sub(r"(?<=\d)(st|nd|rd|th)( of)?\b", "", text.lower()))
    months = [
        number
        for number, name in enumerate(MONTHS.split(), 1)
        for word in words
        if word in (name, name[:3]) or (word, number) == ("sept", 9)
    ]
    years = [int(word) for word in words if re.fullmatch(r"[0-9]{4}", word)]
    days = [int(word) for word in words if re.fullmatch(r"[0-9]{1,2}", word)]
    if len(months) != 1 or len(years) != 1 or len(days) > 1 or len(words) != 2 + len(days):
        return None
    return _valid(years[0], months[0], days[0]) if days else f"{years[0]:04}-{months[0]:02}"


def _valid(year: int, month: int, day: int) -> str | None:
    try:
        return date(year, month, day).isoformat()
    except ValueError:
        return None


def _clock(parts: re.Match[str]) -> str:
    hour = int(parts["hour"])
    if parts["half"] and hour <= 12:
        hour = hour % 12 + (12 if parts["half"] in "pP" else 0)
    clock = time(hour, int(parts["minute"]), int(parts["second"] or 0))
    written = clock.isoformat("seconds" if parts["second"] else "minutes")
    return f"{written}.{parts['fraction']}" if parts["fraction"] else written


def _zone(parts: re.Match[str]) -> str:
    if not parts["zone"]:
        return parts["offset"] or ""
    hours = ZONES[parts["zone"].upper()]
    return f"{hours:+03}:00" if hours else "Z"


def _from_takeout(text: str) -> str | None:
    """Google Takeout gives seconds since 1970, beside the same moment in the user's language."""
    with suppress(ValueError, TypeError, OverflowError, OSError, RecursionError):
        record = json.loads(text)
        if set(record) == {"timestamp", "formatted"}:
            moment = EPOCH + timedelta(seconds=int(record["timestamp"]))
            return f"{moment.isoformat(' ')}Z"
    return None
