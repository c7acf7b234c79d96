"""Tables as terminal text, HTML and JSON data. Users' labels stay text in each."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

MAX_ROWS = 30


def printable(value: object) -> str:
    """Text without the control characters that a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def cell_text(value: object) -> str:
    """A number to a useful precision, or a label."""
    if not isinstance(value, float):
        return printable(value)
    if math.isnan(value):
        return "-"
    if value and not 1e-3 <= abs(value) < 1e12:
        return f"{value:.3g}"
    return f"{value:.4f}" if abs(value) < 1000 else f"{value:,.1f}"


def text_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns: numbers to the right, and text to the left."""
    columns = []
    for column in zip(header, *rows, strict=True):
        texts = list(map(cell_text, column))
        align = str.rjust if isinstance(column[-1], float) else str.ljust
        columns.append([align(text, max(map(len, texts))) for text in texts])
    return "\n".join("  " + "  ".join(line).rstrip() for line in zip(*columns, strict=True))


def frame_text(frame: pd.DataFrame) -> str:
    """A frame's first MAX_ROWS rows, with its index."""
    rows = ((str(label), *values) for label, *values in frame[:MAX_ROWS].itertuples(name=None))
    more = f"\n  ... and {len(frame) - MAX_ROWS:,} more" if len(frame) > MAX_ROWS else ""
    return text_table([frame.index.name, *frame.columns], rows) + more


def frame_html(title: str, frame: pd.DataFrame) -> str:
    table = frame.to_html(
        escape=True, float_format=cell_text, na_rep="-", max_rows=MAX_ROWS, border=0
    )
    # The classes keep Jupyter from reading a pair of dollar signs as a formula.
    heading = f"<p><strong>{html.escape(title)}</strong></p>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{table}</div>'


def plain(data: Any) -> Any:
    """Data that strict JSON can hold: NaN becomes None, and unusual labels text."""
    if isinstance(data, pd.DataFrame):
        return plain(data.reset_index().to_dict("records"))
    if isinstance(data, dict):
        return {str(key): plain(value) for key, value in data.items()}
    if isinstance(data, list | tuple | np.ndarray):
        return [plain(value) for value in data]
    if isinstance(data, np.number | np.bool_):
        return plain(data.item())
    if isinstance(data, float):
        return data if math.isfinite(data) else None
    return data if data is None or type(data) in (bool, int) else str(data)
