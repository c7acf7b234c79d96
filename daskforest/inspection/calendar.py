"""The calendar parts that trees split, as people write them."""

import numpy as np

WEEKDAYS = np.array(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"], object)

# For each count since 1970: its unit, the units in a step, and where step 0 ends.
_COUNTS = {
    "months since 1970": ("M", 1, 0),
    "weeks since 1970": ("D", 7, 3),
    "days since 1970": ("D", 1, 0),
    "seconds since 1970": ("s", 1, 0),
}


def as_dates(part: str | None, counts: np.ndarray) -> np.ndarray | None:
    """The month, day or second of each count, and for a week its Sunday. None for other parts."""
    if part is None or part not in _COUNTS:
        return None
    unit, step, end = _COUNTS[part]
    return (np.floor(counts).astype(np.int64) * step + end).astype(f"M8[{unit}]")
