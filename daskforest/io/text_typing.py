"""Choose each text column's format from the evidence of the whole column, or refuse to guess."""

import dataclasses
from collections.abc import Collection, Mapping

import pyarrow as pa

from daskforest.io.options import ReadOptions
from daskforest.io.text_formats import (
    COMMA,
    DATES,
    DECORATED,
    FORMATS,
    N_EXAMPLES,
    POINT,
    Evidence,
    Reading,
    tidy,
)
from daskforest.table.columns import NUMERIC, Column
from daskforest.table.schema import Schema
from daskforest.table.storage import Meaning

TEXTS = ("text", "verbatim")
_MAX_STRAY_WORDS = 2


def formats_for(schema: Schema) -> dict[str, str]:
    """What a model expects of text: the formats it was trained on, or else its columns' types."""
    return {str(column.name): _type_of(column) for column in schema.columns} | dict(
        schema.text_formats
    )


def _type_of(column: Column) -> str:
    if column.kind in ("date", "duration", "boolean"):
        return column.kind
    if column.meanings == NUMERIC and column.kind != "empty":
        return "number"
    if column.meanings and column.meanings <= {Meaning.DATE, Meaning.ZONED_DATE}:
        return "date"
    return text_format_of(column.levels)


def text_format_of(levels: Collection[str]) -> str:
    """The format in which text can match these levels."""
    return "text" if all(tidy(level) == level for level in levels) else "verbatim"


@dataclasses.dataclass
class Typist:
    """Chooses the formats of one table's columns.

    `expected` has a type or a format for some columns. Those in `carried` are only copied to the
    output, so where they are ambiguous they stay text.
    """

    evidence: Mapping[str, Evidence]
    options: ReadOptions
    expected: Mapping[str, str]
    carried: Collection[str] = ()
    has_semicolons: bool = False

    def __post_init__(self) -> None:
        shown = [
            [name for name in (POINT, COMMA) if found.fits(name)]
            for found in self.evidence.values()
        ]
        unambiguous = {names[0] for names in shown if len(names) == 1}
        self._shown_decimal = unambiguous.pop() if len(unambiguous) == 1 else None

    def reading(self, name: str) -> Reading:
        """How to read the named column."""
        wanted = self.options.types.get(name) or self.expected.get(name)
        if wanted is None and not self.evidence[name].n_present and name not in self.carried:
            return Reading(
                "text", pa.null(), self.options.missing
            )  # Later files may hold anything.
        if wanted not in TEXTS:
            try:
                text_format = self._format(name, wanted)
                return Reading(
                    text_format, self._arrow_type(name, text_format), self.options.missing
                )
            except ValueError as error:
                if wanted or name not in self.carried:
                    raise ValueError(f"Column {name!r} {error}") from None
        return Reading(wanted or "text", pa.string(), self.options.missing)

    def _format(self, name: str, wanted: str | None) -> str:
        found = self.evidence[name]
        if wanted is None and found.has_code and not found.has_fraction:
            return "text"
        allowed = self._allowed(found, wanted)
        fitting = [text_format for text_format in allowed if found.fits(text_format)]
        if not fitting:
            self._refuse_misfits(name, wanted, allowed)
            return "text"
        if fitting[:2] == [POINT, COMMA]:
            return self._decimal(found, wanted)
        if wanted in fitting or len(fitting) == 1 or not found.n_present:
            return wanted if wanted in fitting else fitting[0]
        orders = " or ".join(text_format.removeprefix("date:") for text_format in fitting)
        raise ValueError(
            f"has dates such as {found.examples[0]!r} that can be read in more than one way. "
            f"Give --date-order {orders}."
        )

    def _allowed(self, found: Evidence, wanted: str | None) -> list[str]:
        """The formats that the options and the model leave open."""
        kind = wanted and wanted.partition(":")[0]
        kinds = {"number", "boolean"} if kind in ("number", "boolean") else {kind}
        allowed = [name for name in FORMATS if kind is None or name.partition(":")[0] in kinds]
        if not allowed:
            raise ValueError(f"has the unknown format {wanted!r} in the model. Give its --type.")
        excluded: set[str] = set()
        if self.options.decimal:
            excluded.add(COMMA if self.options.decimal == "." else POINT)
        if self.options.date_order or wanted in DATES[1:]:
            # One bad date must not reorder a whole column. The year may come first all the same
            # where no date suits the chosen order, as 2020-01-31 does not.
            chosen = f"date:{self.options.date_order}" if self.options.date_order else str(wanted)
            excluded |= set(DATES if found.n_fitting[chosen] else DATES[1:]) - {chosen}
            allowed.sort(key=lambda name: name in DATES and name != chosen)
        return [name for name in allowed if name not in excluded]

    def _decimal(self, found: Evidence, wanted: str | None) -> str:
        """The format of numbers that suit either decimal mark: whole ones, and such as 1.234."""
        known = self._shown_decimal or (wanted if wanted in (POINT, COMMA) else None)
        if known or not found.separators:
            return known or "number"
        if found.separators == {"."} and not self.has_semicolons:
            return POINT
        example = next((text for text in found.examples if not text.isdigit()), "1,234")
        raise ValueError(
            f"has numbers such as {example!r}, where the mark may stand for decimals or for "
            "thousands. Give the decimal mark: --decimal . or --decimal ,"
        )

    def _refuse_misfits(self, name: str, wanted: str | None, allowed: list[str]) -> None:
        """Raise, unless a column that fits no format is plainly text."""
        found = self.evidence[name]
        nearest = max(allowed, key=found.n_fitting.__getitem__)
        kind, misfits = nearest.partition(":")[0], found.misfits[nearest]
        advice = f"If that means no value, give --missing {misfits[0][:40]!r}; otherwise correct it"
        if any(found.fits(other) for other in FORMATS if other.startswith(f"{kind}:")):
            advice = f"Give the right {'--date-order' if kind == 'date' else '--decimal'}"
        elif wanted is None:
            advice += f", or give --type {name + '=text'!r} to read the column as categories"
            is_majority = 2 * max(found.n_fitting[each] for each in FORMATS) > found.n_present
            has_few_words = len(misfits) <= _MAX_STRAY_WORDS and len(found.examples) == N_EXAMPLES
            is_decorated = 2 * (found.n_fitting[DECORATED] - found.n_fitting[nearest]) > (
                found.n_present - found.n_fitting[nearest]
            )
            if not (
                is_majority or has_few_words or 2 * found.n_fitting[DECORATED] > found.n_present
            ):
                return
            if is_decorated:
                advice = f"Remove the units and signs, or give --type {name + '=text'!r}"
        verb = "should hold" if wanted else "seems to hold"
        raise ValueError(f"{verb} {kind}s, but has {misfits[0][:40]!r}. {advice}.")

    def _arrow_type(self, name: str, text_format: str) -> pa.DataType:
        found, kind = self.evidence[name], text_format.partition(":")[0]
        if kind == "number":
            is_whole = found.n_present and not found.has_fraction and not found.has_code
            return pa.int64() if is_whole else pa.float64()
        if kind != "date":
            return {"text": pa.string(), "boolean": pa.bool_(), "duration": pa.duration("us")}[kind]
        if found.offsets <= {None}:
            return pa.timestamp("us") if found.n_present else pa.null()
        if None in found.offsets:
            raise ValueError("mixes dates with and without a time zone. Give all of them one.")
        offset = (next(iter(found.offsets)) if len(found.offsets) == 1 else 0) or 0
        hours, minutes = divmod(abs(offset), 60)
        return pa.timestamp("us", f"{'-+'[offset > 0]}{hours:02}:{minutes:02}" if offset else "UTC")
