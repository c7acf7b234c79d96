"""Packages that only some features need."""

from importlib import import_module
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    """Import a module, or say which of daskforest's extras installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}. Install it with: pip install 'daskforest[{extra}]'"
        ) from error
