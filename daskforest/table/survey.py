"""Decide what each column is: from its dtype where that is enough, else from all of its values."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from daskforest.table import vocabulary
from daskforest.table.columns import NUMERIC, Column, as_levels, blaming
from daskforest.table.dates import DateRange, date_range
from daskforest.table.storage import (
    Block,
    Meaning,
    Values,
    as_categorical,
    is_categorical,
    iter_values,
    meaning_of_dtype,
    meanings_of,
)
from daskforest.table.vocabulary import LevelCounts

Reduce = Callable[[Callable[[Block], Any], Callable[[list[Any]], Any]], Any]

_DATES = frozenset({Meaning.DATE, Meaning.ZONED_DATE})


class _Question(NamedTuple):
    """A column whose dtype does not settle how it is read."""

    name: str | int
    position: int
    is_marked: bool  # by categorical_features


class _Findings(NamedTuple):
    """What some rows of one column hold."""

    meanings: frozenset[Meaning] = frozenset()
    is_categorical: bool = False
    counts: LevelCounts | None = None
    orders: frozenset[tuple[str, ...]] = frozenset()
    dates: DateRange | None = None


def infer_columns(
    meta: Block, names: Sequence[str | int], marked: set[int], reduce_blocks: Reduce
) -> tuple[Column, ...]:
    """The columns of the table that `reduce_blocks` passes over."""
    dtypes = list(meta.dtypes) if isinstance(meta, pd.DataFrame) else [meta.dtype] * len(names)
    columns: dict[int, Column] = {}
    questions, kinds = [], dict[int, str | None]()
    for position, (name, dtype) in enumerate(zip(names, dtypes, strict=True)):
        if id(dtype) not in kinds:  # a wide table has thousands of one dtype
            with blaming(name):
                kinds[id(dtype)] = _plain_kind(dtype)
        if (kind := kinds[id(dtype)]) and position not in marked:
            columns[position] = Column(name, kind)
        else:
            questions.append(_Question(name, position, position in marked))
    if questions:
        findings = reduce_blocks(partial(_survey_block, questions), partial(_by_column, _add))
        recounts = _recount(questions, findings, reduce_blocks)
        for question in questions:
            at = question.position
            with blaming(question.name):
                columns[at] = _conclude(question, findings[at], recounts.get(at))
    return tuple(columns[position] for position in range(len(names)))


def _plain_kind(dtype: Any) -> str | None:
    meaning = meaning_of_dtype(dtype)
    if meaning not in NUMERIC or is_categorical(dtype):
        return None
    return "boolean" if meaning is Meaning.BOOLEAN else "number"


def _survey_block(questions: list[_Question], block: Block) -> dict[int, _Findings]:
    findings = {}
    columns = iter_values(block, [question.position for question in questions])
    for question, values in zip(questions, columns, strict=True):
        with blaming(question.name):
            findings[question.position] = _survey(values, question.is_marked)
    return findings


def _survey(values: Values, is_marked: bool) -> _Findings:
    if np.all(pd.isna(values)):
        return _Findings()
    meanings = frozenset(meanings_of(values))
    is_coded = is_categorical(values.dtype)
    found = _Findings(meanings, is_categorical=is_marked or is_coded)
    if is_coded and not is_marked and (coded := as_categorical(values)).ordered:
        found = found._replace(orders=frozenset({tuple(map(vocabulary.spell, coded.categories))}))
    # Objects are counted whatever they are, since another partition may hold text.
    if found.is_categorical or Meaning.TEXT in meanings or values.dtype == object:
        found = found._replace(counts=vocabulary.count_levels(values))
    if not found.is_categorical and len(meanings) == 1 and meanings <= _DATES:
        found = found._replace(dates=date_range(values))
    return found


def _by_column(add: Callable[[list[Any]], Any], results: list[dict[int, Any]]) -> dict[int, Any]:
    return {position: add([result[position] for result in results]) for position in results[0]}


def _add(parts: list[_Findings]) -> _Findings:
    counts = [part.counts for part in parts if part.counts is not None]
    ranges = [part.dates for part in parts if part.dates is not None]
    return _Findings(
        frozenset().union(*(part.meanings for part in parts)),
        any(part.is_categorical for part in parts),
        vocabulary.add_counts(counts) if counts else None,
        frozenset().union(*(part.orders for part in parts)),
        reduce(operator.or_, ranges) if ranges else None,
    )


def _has_levels(found: _Findings) -> bool:
    return found.is_categorical or Meaning.TEXT in found.meanings


def _recount(
    questions: list[_Question], findings: dict[int, _Findings], reduce_blocks: Reduce
) -> dict[int, LevelCounts]:
    """Exact counts for the columns that had too many values to count in one pass."""
    wanted = {}
    for question in questions:
        found = findings[question.position]
        if _has_levels(found) and found.counts and found.counts.shortfall and not found.orders:
            candidates = vocabulary.candidates(found.counts)
            if len(candidates):
                wanted[question.position] = candidates
    if not wanted:
        return {}
    return reduce_blocks(
        partial(_recount_block, wanted), partial(_by_column, vocabulary.add_counts)
    )


def _recount_block(wanted: dict[int, pa.Array], block: Block) -> dict[int, LevelCounts]:
    columns = zip(wanted, iter_values(block, list(wanted)), strict=True)
    return {at: vocabulary.count_levels(values, among=wanted[at]) for at, values in columns}


def _conclude(question: _Question, found: _Findings, recount: LevelCounts | None) -> Column:
    name, meanings = question.name, found.meanings
    if not meanings:
        return Column(name, "empty")
    accepted = meanings | NUMERIC if meanings & NUMERIC else meanings
    if found.orders:
        order = vocabulary.merge_orders(found.orders, numeric=accepted == NUMERIC)
        return Column(name, "ordered", accepted, as_levels(order, accepted))
    if _has_levels(found) and found.counts:
        levels = as_levels(vocabulary.choose_levels(found.counts, recount), accepted)
        return Column(name, "category", accepted, tuple(sorted(levels)))
    if meanings <= NUMERIC:
        return Column(name, "number" if Meaning.NUMBER in meanings else "boolean")
    if len(meanings) > 1:
        mixed = " and ".join(sorted(meaning.value for meaning in meanings))
        raise ValueError(f"it mixes {mixed}. Convert it to one type.")
    if found.dates:
        return Column(name, "date", meanings, parts=found.dates.parts, zone=found.dates.zone)
    return Column(name, "duration", meanings)
