"""Row filters such as ``month >= 10 and origin in ("JFK", "LGA")``.

They have Python's syntax but are never run as code. As in SQL, a comparison with a missing value
is unknown, and a row is kept only where the whole filter is true.
"""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import pandas as pd
import pyarrow as pa

_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_TOKENS = re.compile(r"""'[^']*'|"[^"]*"|`(?P<name>[^`]*)`|(?P<equals>(?<![=!<>])=(?!=))""")
_BOOLEANS = {"true": True, "false": False}
_UNTYPED = pd.ArrowDtype(pa.null())  # a column with no value in any file
_SYNTAX = (
    "Compare columns with values, as in \"month >= 10 and origin == 'JFK'\". "
    "Quote text and dates, and put `backticks` around unusual names."
)


class RowFilter:
    """All of some filters."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._text = " and ".join(f"({text})" for text in texts) if len(texts) > 1 else texts[0]
        self._quoted_names: dict[str, str] = {}
        try:
            self._tree = ast.parse(
                _TOKENS.sub(self._as_python, self._text).strip(), mode="eval"
            ).body
        except SyntaxError:
            raise self._error(_SYNTAX) from None
        self.matches(pd.DataFrame(index=range(0)))  # Refuses other syntax before any file is read.

    def _as_python(self, token: re.Match[str]) -> str:
        if token["name"] is None:
            return "==" if token["equals"] else token[0]
        placeholder = f"_quoted_name_{len(self._quoted_names)}"
        self._quoted_names[placeholder] = token["name"]
        return placeholder

    @property
    def names(self) -> list[str]:
        """The columns that it reads."""
        found = (node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name))
        return [self._quoted_names.get(name, name) for name in found if name not in _BOOLEANS]

    def matches(self, rows: pd.DataFrame) -> pd.Series:
        """True, false or unknown for each row. Columns that `rows` lacks are unknown."""
        return self._truth(self._tree, rows)

    def _error(self, reason: str) -> ValueError:
        return ValueError(f"Cannot apply --filter {self._text!r}. {reason}")

    def _truth(self, node: ast.expr, rows: pd.DataFrame) -> pd.Series:
        match node:
            case ast.BoolOp(op, values):
                join = operator.and_ if isinstance(op, ast.And) else operator.or_
                return reduce(join, (self._truth(value, rows) for value in values))
            case ast.UnaryOp(ast.Not(), operand):
                return ~self._truth(operand, rows)
            case ast.Name():
                return self._compare(node, ast.Eq(), ast.Constant(True), rows)
            case ast.Compare(first, ops, others):
                links = zip([first, *others], ops, others, strict=False)
                return reduce(operator.and_, (self._compare(*link, rows) for link in links))
        raise self._error(_SYNTAX)

    def _compare(
        self, left: ast.expr, op: ast.cmpop, right: ast.expr, rows: pd.DataFrame
    ) -> pd.Series:
        if isinstance(op, ast.In | ast.NotIn):
            if not isinstance(right, ast.List | ast.Tuple | ast.Set | ast.Constant):
                raise self._error(_SYNTAX)
            choices = [right] if isinstance(right, ast.Constant) else right.elts
            equal = (self._compare(left, ast.Eq(), choice, rows) for choice in choices)
            found = reduce(operator.or_, equal, pd.Series(False, rows.index, "boolean"))
            return ~found if isinstance(op, ast.NotIn) else found
        sides = [self._operand(left, rows), self._operand(right, rows)]
        columns = [side for side in sides if isinstance(side, pd.Series)]
        if any(side is pd.NA for side in sides):
            return pd.Series(pd.NA, rows.index, "boolean")
        if columns and sides[1] is None and isinstance(op, ast.Is | ast.IsNot | ast.Eq | ast.NotEq):
            return (columns[0].isna() == isinstance(op, ast.Is | ast.Eq)).astype("boolean")
        if not columns or type(op) not in _COMPARISONS:
            raise self._error(_SYNTAX)
        if any(column.dtype == _UNTYPED for column in columns):
            return pd.Series(pd.NA, rows.index, "boolean")
        is_unknown = reduce(operator.or_, (column.isna() for column in columns))
        try:
            values = (_comparable(side, columns[0]) for side in sides)
            return _COMPARISONS[type(op)](*values).astype("boolean").mask(is_unknown)
        except (TypeError, ValueError, NotImplementedError, OverflowError) as error:
            raise self._error(f"Column {columns[0].name!r}: {error}") from None

    def _operand(self, node: ast.expr, rows: pd.DataFrame) -> Any:
        if isinstance(node, ast.Name):
            return _BOOLEANS.get(node.id, rows.get(self._quoted_names.get(node.id, node.id), pd.NA))
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise self._error(_SYNTAX) from None


def _comparable(side: Any, column: pd.Series) -> Any:
    """One side of a comparison with a column, in a type that pandas compares correctly."""
    if isinstance(side, pd.Series):
        # The frame of no rows on which a filter is first tried has no levels to order.
        if isinstance(side.dtype, pd.CategoricalDtype) and (
            not side.cat.ordered or side.cat.categories.empty
        ):
            return side.astype(side.cat.categories.dtype)
        is_arrow_date = isinstance(side.dtype, pd.ArrowDtype) and side.dtype.kind == "M"
        return side.astype("M8[us]") if is_arrow_date else side
    is_number = pd.api.types.is_numeric_dtype(column) or column.dtype.kind == "b"
    # pandas would call every row unequal.
    if not isinstance(side, (int, float) if is_number else str):
        raise TypeError(
            f"compare it with {'a number' if is_number else 'quoted text'}, not {side!r}."
        )
    if column.dtype.kind == "M":
        moment = pd.Timestamp(side)
        return moment if moment.tz else moment.tz_localize(getattr(column.dtype, "tz", None))
    return pd.Timedelta(side) if column.dtype.kind == "m" else side
