"""The formats of a text column: which texts fit each, and the values they stand for.

A format is a type, and after a colon the spelling where there are several: "text", "verbatim"
(text that is not tidied), "boolean", "duration", "number:point", "number:comma", "date:ymd",
"date:dmy" or "date:mdy".
"""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.io.text_dates import DATE_ORDERS, DURATION, SpeltDates, read_durations

POINT, COMMA = "number:point", "number:comma"
DATES = tuple(f"date:{order}" for order in DATE_ORDERS)
FORMATS = (POINT, COMMA, "boolean", "duration", *DATES)
DECORATED = "decorated"  # Not a format: numbers with a unit, a currency or an accountant's minus.
N_EXAMPLES = 12

# Missing in any column but one of text, where NA may be Namibia.
_MARKERS = pa.array(["na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "\\n"])
_SPACES = " '’\u00a0\u202f"
_WHOLE = r"^[+-]?[0-9]+$"
_CODE = r"^(0[0-9]+|[+-]?[0-9]{19,})$"


def _number(decimal: str, thousands: str) -> str:
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}([{thousands}{_SPACES}][0-9]{{3}})+)"
    return rf"[-+−]?(({whole}([{decimal}][0-9]*)?|[{decimal}][0-9]+)(e[-+]?[0-9]+)?|inf|infinity)"


_ANY_NUMBER = f"({_number('.', ',')}|{_number(',', '.')})"
_PATTERNS = {
    POINT: f"^{_number('.', ',')}$",
    COMMA: f"^{_number(',', '.')}$",
    "boolean": "^(true|false)$",
    "duration": DURATION,
    DECORATED: (
        rf"^[-(]?(\p{{Sc}}\pZ?|(usd|eur|gbp|chf)\pZ)?{_ANY_NUMBER}"
        r"(\pZ?(%|\p{Sc}|°[cf]?|(?-i:[kmc]?[gm]|ms))|\pZ\pL{1,3})?[-)]?$"
    ),
}


class Evidence(NamedTuple):
    """What the texts of a column, or of part of one, say about its format."""

    n_present: int
    n_fitting: Counter[str]  # by format
    misfits: dict[str, list[str]]  # by format, a few distinct texts
    examples: list[str]
    markers: frozenset[str] = frozenset()
    has_fraction: bool = False
    has_code: bool = False
    separators: frozenset[str] = frozenset()
    offsets: frozenset[int | None] = frozenset()

    def fits(self, text_format: str) -> bool:
        return self.n_fitting[text_format] == self.n_present


def gather_evidence(column: pa.ChunkedArray, missing: Sequence[str]) -> Evidence:
    """The evidence of one piece of a column."""
    if (evidence := _plain_decimals(column, missing)) is not None:
        return evidence
    distinct = pc.value_counts(column)
    texts = _without_missing(pc.utf8_trim_whitespace(distinct.field("values")), missing)
    is_marker = _is_marker(texts)
    markers = frozenset(texts.filter(is_marker).to_pylist())
    is_present = pc.and_not(texts.is_valid(), is_marker)
    texts, counts = texts.filter(is_present), distinct.field("counts").filter(is_present).to_numpy()
    dates = SpeltDates(texts)
    fits = {name: _matches(texts, pattern) for name, pattern in _PATTERNS.items()}
    fits.update(zip(DATES, map(dates.fit, DATE_ORDERS), strict=True))
    numbers = texts.filter(fits[POINT] | fits[COMMA])
    return Evidence(
        int(counts.sum()),
        Counter({name: int(counts[fit].sum()) for name, fit in fits.items()}),
        {
            name: texts.take(np.flatnonzero(~fit)[:N_EXAMPLES]).to_pylist()
            for name, fit in fits.items()
        },
        texts[:N_EXAMPLES].to_pylist(),
        markers,
        has_fraction=not _matches(numbers, _WHOLE).all(),
        has_code=bool(_matches(numbers, _CODE).any()),
        separators=frozenset(mark for mark in ".," if _matches(numbers, f"[{mark}]").any()),
        offsets=frozenset(dates.offsets()),
    )


def _plain_decimals(column: pa.ChunkedArray, missing: Sequence[str]) -> Evidence | None:
    """The evidence of a column such as 0.25, 1.5, ..., at a tenth of the cost of the patterns."""
    texts = _without_missing(column, missing).drop_null()
    first = pc.unique(texts[:100])
    only_point = first.filter(
        _matches(first, _PATTERNS[POINT]) & ~_matches(first, _PATTERNS[COMMA])
    )
    if len(only_point):
        with suppress(pa.ArrowInvalid):
            n_present = int((~np.isnan(texts.cast(pa.float64()).to_numpy())).sum())
            misfits = {name: only_point[:1].to_pylist() for name in FORMATS if name != POINT}
            n_fitting = Counter({POINT: n_present, DECORATED: n_present})
            examples = first[:N_EXAMPLES].to_pylist()
            return Evidence(n_present, n_fitting, misfits, examples, has_fraction=True)
    return None


def add_evidence(parts: Sequence[Evidence]) -> Evidence:
    """The evidence of several pieces of one column."""

    def first_distinct(lists: list[list[str]]) -> list[str]:
        return list(dict.fromkeys(text for texts in lists for text in texts))[:N_EXAMPLES]

    return Evidence(
        sum(part.n_present for part in parts),
        sum((part.n_fitting for part in parts), Counter()),
        {name: first_distinct([part.misfits.get(name, []) for part in parts]) for name in FORMATS},
        first_distinct([part.examples for part in parts]),
        frozenset().union(*(part.markers for part in parts)),
        any(part.has_fraction for part in parts),
        any(part.has_code for part in parts),
        frozenset().union(*(part.separators for part in parts)),
        frozenset().union(*(part.offsets for part in parts)),
    )


class Reading(NamedTuple):
    """How to turn a column's texts into values of an Arrow type."""

    text_format: str
    arrow_type: pa.DataType
    missing: tuple[str, ...]

    def convert(self, column: pa.ChunkedArray) -> pa.Array:
        if pa.types.is_null(self.arrow_type):
            return pa.nulls(len(column))
        texts = _without_missing(column.cast(pa.string()).combine_chunks(), self.missing)
        if self.text_format == "verbatim":
            return texts
        if self.text_format in (POINT, "number", "date:ymd"):
            with suppress(pa.ArrowInvalid):  # Arrow reads the plainest spellings itself.
                return texts.cast(self.arrow_type)
        coded = texts.dictionary_encode()
        distinct = _without_missing(pc.utf8_trim_whitespace(coded.dictionary), self.missing)
        return self._values(distinct).cast(self.arrow_type).take(coded.indices)

    def _values(self, texts: pa.Array) -> pa.Array:
        kind, _, spelling = self.text_format.partition(":")
        if kind == "text":
            is_ascii = pc.all(pc.string_is_ascii(texts), min_count=0).as_py()
            return (
                texts if is_ascii else pa.array([text and tidy(text) for text in texts.to_pylist()])
            )
        texts = pc.if_else(_is_marker(texts), None, texts)
        if kind == "boolean":
            return pc.equal(pc.ascii_lower(texts), "true")
        if kind == "duration":
            return read_durations(texts)
        if kind == "date":
            return pa.array(SpeltDates(texts).read(spelling), from_pandas=True)
        thousands = "." if spelling == "comma" else ","
        digits = pc.replace_substring_regex(texts, f"[+{thousands}{_SPACES}]", "")
        return pc.replace_substring(pc.replace_substring(digits, ",", "."), "−", "-")


def without_marked_numbers(values: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Blank the numbers, such as -999, that stand for no value, however they were spelt."""
    if not (missing and (pa.types.is_integer(values.type) or pa.types.is_floating(values.type))):
        return values
    markers = pa.array(
        pd.to_numeric(list(missing), errors="coerce"), pa.float64(), from_pandas=True
    )
    return pc.if_else(pc.is_in(values.cast(pa.float64(), safe=False), markers), None, values)


def tidy(text: str) -> str:
    """Text as the format "text" reads it: no spaces around it, and accents in one form."""
    return unicodedata.normalize("NFC", text.strip())


def _without_missing(texts: pa.Array, missing: Sequence[str]) -> pa.Array:
    is_missing = pc.is_in(texts, pa.array(["", *missing])) if missing else pc.equal(texts, "")
    return pc.if_else(is_missing, None, texts) if pc.any(is_missing).as_py() else texts


def _is_marker(texts: pa.Array) -> pa.Array:
    return pc.is_in(pc.ascii_lower(texts), _MARKERS)


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern, ignore_case=True).to_numpy(zero_copy_only=False)
