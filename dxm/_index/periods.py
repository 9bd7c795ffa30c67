"""Comparing dates with the year, month, day or moment that a condition names.

Both are brought to one ISO form of fixed width, whose order is that of time.
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data import dates

#: A year, a month, a day, and so on down to a fraction of a second.
PERIOD = re.compile(r"\d{4}(-\d\d(-\d\d([ T]\d\d(:\d\d(:\d\d(\.\d{1,9})?)?)?)?)?)?", re.ASCII)
ZONED = rf"^(?P<clock>.{{16}}[0-9:.]*)(?P<zone>{dates.ZONE})$"
FIRST_MOMENT = "0001-01-01 00:00:00.000000000"
YEAR = r"^[12][0-9]{3}$"


@dataclass(frozen=True)
class Period:
    #: As much of a moment as is named, such as "2020-05". With a zone, it is in UTC.
    start: str
    has_zone: bool = False

    @classmethod
    def of(cls, value: str) -> "Period | None":
        """None if the value names no period that exists, or could name either of two."""
        text = value if PERIOD.fullmatch(value) else dates.as_iso(value)
        if text is None:
            return None
        try:
            if re.match(ZONED, text):
                return cls(_in_utc(text), has_zone=True)
            datetime.fromisoformat(text + FIRST_MOMENT[len(text) :])
        except (ValueError, OverflowError):
            return None
        return cls(text.replace("T", " "))

    def doubt_about(self, text: str) -> str:
        """Why a cell can't be compared with this period, as the end of a sentence."""
        iso = dates.as_iso(text)
        if dates.year_if_ambiguous(text):
            return "could have the day or the month first, where 2020-05-17 would be clear"
        if dates.has_short_year(text):
            return "has a year of two digits, where 2020-05-17 would be clear"
        if iso and self.has_zone:
            return "has no time zone, though the condition has one"
        if iso or re.match(YEAR, text):
            return "is less exact than the condition"
        return "is no date that dxm can read, as 2020-05-17 is"


class Dates:
    """The dates among a column's distinct texts. A bare year counts as one."""

    def __init__(self, texts: pa.Array) -> None:
        is_iso = pc.match_substring_regex(texts, f"{dates.ISO}|{YEAR}")
        to_read = pc.and_not(pc.match_substring_regex(texts, dates.LIKELY), is_iso)
        written = texts.filter(to_read).to_pylist()
        read = pa.array(map(dates.as_iso, written), texts.type)
        years = pa.array(map(dates.year_if_ambiguous, written), texts.type)
        self._iso = pc.replace_with_mask(pc.if_else(is_iso, texts, None), to_read, read)
        #: Of the dates whose day and month can't be told apart.
        self._years = pc.replace_with_mask(pa.nulls(len(texts), texts.type), to_read, years)
        known = pc.coalesce(self._iso, self._years)
        self.is_dated = np.asarray(known.is_valid())
        #: The first and the last of them, as ``min`` and ``max``.
        self.ends: dict[str, str] = pc.min_max(known).as_py()
        is_year = np.asarray(pc.match_substring_regex(texts, YEAR))
        short = texts.filter(pc.match_substring_regex(texts, r"^\d\d?[-/ ]\w+[-/ ]\d\d\b"))
        #: Whether a condition's 2020 is just a number here.
        self.are_years = not (self.is_dated & ~is_year).any() and not len(short)

    def cut_to(self, period: Period) -> pa.Array:
        """Each date, as far as the period names its parts. Null where that decides nothing."""
        width = len(period.start)
        if period.has_zone:
            zoned = [t if t and re.match(ZONED, t) else None for t in self._iso.to_pylist()]
            moments = pa.array([text and _in_utc(text) for text in zoned], self._iso.type)
        else:
            moments = pc.replace_substring_regex(self._iso, ZONED, r"\1")
            moments = pc.replace_substring(moments, "T", " ")
        if width == len("2020"):
            moments = pc.coalesce(moments, self._years)
        for length, ending in ((10, " 00:00"), (16, ":00"), (19, ".000000000")):
            moments = pc.replace_substring_regex(moments, f"^(.{{{length}}})$", rf"\1{ending}")
        # A year or a month that holds the period is neither in it, nor before or after it.
        wider = [period.start[:length] for length in (4, 7) if length < width]
        moments = pc.if_else(pc.is_in(moments, pa.array(wider, moments.type)), None, moments)
        return pc.utf8_slice_codeunits(pc.utf8_rpad(moments, width, "0"), 0, width)


def _in_utc(text: str) -> str:
    """As exact as it was, and without the zone."""
    clock = re.sub(ZONED, r"\g<clock>", text)
    minutes = datetime.fromisoformat(text).astimezone(UTC).isoformat(" ")[:16]
    return minutes + clock[16:]
