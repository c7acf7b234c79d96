"""Dates as calendar parts, and durations as seconds."""

import datetime
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from daskforest.table.storage import Values

_SECOND = 1_000_000  # Dates are handled as microseconds since 1970.
DAY = 86_400 * _SECOND
_MONDAY_OFFSET = 3  # 1970-01-01 was a Thursday.


def _months(clock: np.ndarray) -> np.ndarray:
    return clock.view("M8[us]").astype("M8[M]").view(np.int64)


def parts_from(months: Callable[[Any], Any]) -> dict[str, Callable[[Any], Any]]:
    """Each part as arithmetic on a clock, which may be an array or an exported graph's tensor."""
    return {
        "months since 1970": months,
        "weeks since 1970": lambda clock: (clock // DAY + _MONDAY_OFFSET) // 7,
        "days since 1970": lambda clock: clock // DAY,
        "seconds since 1970": lambda clock: clock / _SECOND,
        "month": lambda clock: months(clock) % 12 + 1,
        "weekday": lambda clock: (clock // DAY + _MONDAY_OFFSET) % 7,
        "time of day": lambda clock: clock % DAY / (3600 * _SECOND),
    }


PARTS = parts_from(_months)

# A trend is followed in the longest step of which the training data spans this many. With finer
# steps trees learn single days by heart, and score later data worse (benchmarks/date_parts.py).
_MIN_TREND_STEPS = 6
_TREND_STEPS = {
    "months since 1970": 30 * DAY,
    "weeks since 1970": 7 * DAY,
    "days since 1970": DAY,
}


class DateRange(NamedTuple):
    """What the choice of parts needs to know of some dates. Ranges add with `|`."""

    first: int
    last: int
    has_times: bool
    zones: frozenset[str | None]

    def __or__(self, other: "DateRange") -> "DateRange":
        return DateRange(
            min(self.first, other.first),
            max(self.last, other.last),
            self.has_times or other.has_times,
            self.zones | other.zones,
        )

    @property
    def zone(self) -> str | None:
        """The dates' time zone; UTC if they have several."""
        return next(iter(self.zones)) if len(self.zones) == 1 else "UTC"

    @property
    def parts(self) -> tuple[str, ...]:
        """A count that follows a trend, and each cycle that the dates can show."""
        span = self.last - self.first
        trends = (part for part, step in _TREND_STEPS.items() if span >= _MIN_TREND_STEPS * step)
        parts = [next(trends, "seconds since 1970")]
        if span > 365 * DAY:
            parts.append("month")
        parts.append("weekday")
        if self.has_times or len(self.zones) > 1:
            parts.append("time of day")
        return tuple(parts)


def date_range(values: Values) -> DateRange:
    """The range of dates of which at least one is present."""
    present = values[~np.asarray(pd.isna(values))]
    if isinstance(present, np.ndarray) and present.dtype == object:
        zones = {getattr(value, "tzinfo", None) for value in present}
    else:
        zones = {_as_index(present, zoned=False).tz}
    names = frozenset(zone and pa.lib.tzinfo_to_string(zone) for zone in zones)
    zone = next(iter(names))
    instants = wall_clock(present, zone and "UTC").view(np.int64)
    has_times = bool((wall_clock(present, zone).view(np.int64) % DAY).any())
    return DateRange(int(instants.min()), int(instants.max()), has_times, names)


def calendar_parts(values: Values, zone: str | None, parts: Sequence[str]) -> list[np.ndarray]:
    """The named parts of dates, read off a clock in the zone."""
    clock = wall_clock(values, zone)
    missing = np.isnat(clock)
    return [np.where(missing, np.nan, PARTS[part](clock.view(np.int64))) for part in parts]


def time_zone(name: str) -> datetime.tzinfo:
    """The zone with an IANA name or an offset such as +02:00."""
    return pa.lib.string_to_tzinfo(name)


def wall_clock(values: Values, zone: str | None) -> np.ndarray:
    if zone is not None:
        values = _as_index(values, zoned=True).tz_convert(time_zone(zone)).tz_localize(None)
    elif values.dtype.kind != "M" or isinstance(values.dtype, pd.ArrowDtype):
        values = _as_index(values, zoned=False)
    return np.asarray(values).astype("M8[us]", copy=False)


def _as_index(values: Values, zoned: bool) -> pd.DatetimeIndex:
    if isinstance(values.dtype, pd.ArrowDtype):
        return pd.DatetimeIndex(values.__arrow_array__().to_pandas(date_as_object=False))
    if isinstance(values.dtype, pd.PeriodDtype):
        return pd.DatetimeIndex(values.to_timestamp())
    if values.dtype == object:
        codes, distinct = pd.factorize(values)
        starts = [value.start_time if isinstance(value, pd.Period) else value for value in distinct]
        return pd.to_datetime([*starts, None], utc=zoned)[codes]
    return pd.DatetimeIndex(values)


def as_seconds(values: Values) -> np.ndarray:
    """Durations, or times since midnight, in seconds."""
    if isinstance(values.dtype, pd.ArrowDtype):
        values = values.__arrow_array__().to_numpy()
    if values.dtype == object:
        codes, distinct = pd.factorize(values)
        values = pd.to_timedelta([*map(_since_midnight, distinct), None])[codes]
    durations = np.asarray(values)
    second = np.timedelta64(1, "s")
    # Whole seconds apart from the rest, so that the storage unit cannot change the rounding.
    with np.errstate(invalid="ignore"):
        return durations // second + durations % second / second


def _since_midnight(value: object) -> object:
    if isinstance(value, datetime.time):
        return datetime.datetime.combine(datetime.date.min, value, None) - datetime.datetime.min
    return value
