"""One HTML page with its pictures inside it. It runs no script and fetches nothing."""

import base64
import html
import io
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from daskforest.inspection.display import printable
from daskforest.inspection.drawing import matplotlib

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 68rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd }
p { max-width: 48rem }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .6rem; text-align: right; border-bottom: 1px solid #eee; max-width: 28rem }
th:first-child { text-align: left }
tbody th { font-weight: 500 }
img { max-width: 100%; margin-top: 1rem }
pre { font-size: 14px; overflow-x: auto }
summary { cursor: pointer; color: #3b76af }
.row { display: flex; flex-wrap: wrap; gap: .5rem 1.5rem; align-items: flex-start }
.row > div { max-width: 100%; overflow-x: auto }
"""


def text(tag: str, words: str) -> str:
    return f"<{tag}>{html.escape(words if tag == 'pre' else printable(words))}</{tag}>"


def side_by_side(blocks: Iterable[str]) -> str:
    return '<div class="row">' + "".join(f"<div>{block}</div>" for block in blocks) + "</div>"


def folded(summary: str, block: str) -> str:
    return f"<details>{text('summary', summary)}{block}</details>"


def picture(draw: Callable[[Any], Any], description: str, width: float, height: float) -> str:
    """An SVG in an image element, where a browser treats all that it holds as a drawing."""
    svg = io.BytesIO()
    # Text is left to the browser, which has fonts for every script.
    settings = {"svg.fonttype": "none", "svg.hashsalt": "daskforest"}
    with matplotlib("style").context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = matplotlib("figure").Figure((width, height), layout="constrained")
        draw(figure.subplots())
        figure.savefig(svg, format="svg", metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{html.escape(printable(description))}" src="{source}">'


def page(title: str, blocks: Iterable[str]) -> str:
    return (
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{text('title', title)}<style>{_STYLE}</style></head><body>{text('h1', title)}"
        + "\n".join(blocks)
        + "</body></html>\n"
    )
