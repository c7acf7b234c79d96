"""Progress bars: shown for long work in a terminal or a notebook, and silent in a log."""

import html
import sys
from typing import Any

from tqdm import tqdm

_QUIET_SECONDS = 1.0
_FORMAT = "{desc}: {n_fmt}/{total_fmt} |{bar}| {elapsed}<{remaining}"


class _NotebookBar(tqdm):
    """Plain HTML, so that it needs no widget extension."""

    _handle: Any = None

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:  # noqa: ARG002
        from IPython.display import HTML, display

        state = {**self.format_dict, "bar_format": _FORMAT.replace("|{bar}| ", "in ")}
        bar = f'<progress value="{self.n}" max="{self.total}"></progress> '
        content = HTML("" if msg == "" else bar + html.escape(self.format_meter(**state)))
        if self._handle is None:
            self._handle = display(content, display_id=True)
        else:
            self._handle.update(content)
        return False


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def progress_bar(label: str, total: int, verbose: int) -> tqdm:
    """With `verbose`, the bar appears at once, stays, and is written to a log too."""
    notebook = _in_notebook()
    return (_NotebookBar if notebook else tqdm)(
        desc=label,
        total=total,
        bar_format=_FORMAT,
        delay=0 if verbose else _QUIET_SECONDS,
        leave=bool(verbose),
        disable=False if verbose or notebook else None,
    )
