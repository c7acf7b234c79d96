"""Dates and durations as people spell them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

DATE_ORDERS = ("ymd", "dmy", "mdy")
DURATION = r"^(-?\d{1,5} days?,? \+?)?\d{1,5}:[0-5]\d(:[0-5]\d(\.\d{1,9})?)?$"

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NAMES = pa.array([name[:length] for length in (3, 9) for name in _MONTHS.split()])
_DATE = (
    r"^(?i)(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>[0-9]{1,4}|[a-z]{3,9})(?P<mark>[-/. ]) ?(?P<b>[0-9]{1,2}|[a-z]{3,9})[-/., ] ?"
    r"(?P<c>[0-9]{1,4})"
    r"(?:(?:T|,? )(?P<hour>[01]?[0-9]|2[0-3]):(?P<minute>[0-5][0-9])"
    r"(?::(?P<second>[0-5][0-9])(?:[.,](?P<fraction>[0-9]{1,9}))?)? ?(?P<half>[ap]m)?"
    r" ?(?P<zone>Z|UTC|GMT|[+-][01][0-9](?::?[0-5][0-9])?)?)?$"
)
_CENTURY_TURN = 69  # As in POSIX: 68 is 2068, and 69 is 1969.


class _Field(NamedTuple):
    """One of a date's three fields. `value` is -1 for a word that is no month."""

    value: np.ndarray
    length: np.ndarray
    is_word: np.ndarray


class SpeltDates:
    """Texts taken apart once, to be read in any order of day, month and year."""

    def __init__(self, texts: pa.Array) -> None:
        parts = pc.extract_regex(texts, _DATE)
        self._is_date = _numpy(parts.is_valid())
        self._parts = parts.drop_null()
        self._fields = [self._field(name) for name in "abc"]

    def _field(self, name: str) -> _Field:
        texts = self._parts.field(name)
        is_word = pc.ascii_is_alpha(texts)
        month = _numpy(pc.index_in(pc.ascii_lower(texts), _MONTH_NAMES).fill_null(-1))
        number = _integers(pc.if_else(is_word, "", texts))
        value = np.where(_numpy(is_word), np.where(month < 0, -1, month % 12 + 1), number)
        return _Field(value, _numpy(pc.binary_length(texts)), _numpy(is_word))

    def _days(self, order: str) -> np.ndarray:
        year, month, day = (self._fields[order.index(letter)] for letter in "ymd")
        is_padded = (month.length == 2) & (day.length == 2)
        # A short year comes first only in 13/01/31, and 1.2.10 is a version.
        is_dotted = _numpy(pc.is_in(self._parts.field("mark"), pa.array([".", " "])))
        may_be_short = is_padded if order == "ymd" else is_padded | month.is_word | ~is_dotted
        is_short = (year.length == 2) & may_be_short
        full_year = year.value + is_short * np.where(year.value < _CENTURY_TURN, 2000, 1900)
        months = ((full_year - 1970) * 12 + month.value - 1).astype("M8[M]")
        days = months.astype("M8[D]") + (day.value - 1).astype("m8[D]")
        is_valid = (is_short | (year.length == 4)) & ~year.is_word & ~day.is_word & (full_year > 0)
        is_valid &= (month.value >= 1) & (month.value <= 12) & (days.astype("M8[M]") == months)
        return np.where(is_valid & (day.length <= 2), days, np.datetime64("NaT", "D"))

    def fit(self, order: str) -> np.ndarray:
        """Which of the texts are dates in this order."""
        fits = self._is_date.copy()
        fits[self._is_date] = ~np.isnat(self._days(order))
        return fits

    def offsets(self) -> set[int | None]:
        """The minutes by which the dates are ahead of UTC; None for those that do not say."""
        return set(map(_offset, pc.unique(self._parts.field("zone")).to_pylist()))

    def read(self, order: str) -> np.ndarray:
        """The dates, in UTC if they have a zone; NaT for the other texts."""
        hour, minute, second = (
            _integers(self._parts.field(name)) for name in ("hour", "minute", "second")
        )
        half = pc.ascii_lower(self._parts.field("half"))
        hour = np.where(
            _numpy(pc.equal(half, "")), hour, hour % 12 + 12 * _numpy(pc.equal(half, "pm"))
        )
        zones = self._parts.field("zone").dictionary_encode()
        offsets = np.array([_offset(zone) or 0 for zone in zones.dictionary.to_pylist()], np.int64)
        seconds = (hour * 60 + minute - offsets[_numpy(zones.indices)]) * 60 + second
        nanoseconds = _integers(pc.ascii_rpad(self._parts.field("fraction"), 9, "0"))
        dates = np.full(len(self._is_date), "NaT", "M8[us]")
        dates[self._is_date] = self._days(order) + (seconds * 10**6 + nanoseconds // 1000).astype(
            "m8[us]"
        )
        return dates


def read_durations(texts: pa.Array) -> pa.Array:
    """Texts that match DURATION, such as 8:30 or 2 days 08:30:15."""
    with_seconds = pc.replace_substring_regex(texts, r"^([^:]*:\d\d)$", r"\1:00")
    return pa.array(pd.to_timedelta(_numpy(with_seconds))).cast(pa.duration("us"), safe=False)


def _offset(zone: str) -> int | None:
    if not zone or zone.isalpha():
        return 0 if zone else None
    digits = zone[1:].replace(":", "").ljust(4, "0")
    return (int(digits[:2]) * 60 + int(digits[2:])) * (-1 if zone[0] == "-" else 1)


def _integers(digits: pa.Array) -> np.ndarray:
    return _numpy(pc.ascii_lpad(digits, 1, "0").cast(pa.int64()))


def _numpy(values: pa.Array) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)
