"""Runs a command, and turns a failure into one line and an exit status."""

import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from daskforest.cli.parser import build_parser

_USERS_MISTAKES = (ValueError, TypeError, OSError, MemoryError, ImportError)
_FAILED, _INTERRUPTED = 1, 130


def main(argv: Sequence[str] | None = None) -> int:
    """The `daskforest` program."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    arguments = build_parser().parse_args(argv)
    # A job scheduler's SIGTERM cleans up as Ctrl-C does.
    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # the forest, on purpose
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            _import_command(arguments.command).run(arguments)
    except KeyboardInterrupt:
        _complain("error", "Interrupted.")
        return _INTERRUPTED
    except BrokenPipeError:  # The reader, such as `head`, has gone: flushing would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _FAILED
    except Exception as error:
        if arguments.traceback:
            raise
        is_mistake = isinstance(error, _USERS_MISTAKES)
        _complain("error", error if is_mistake else f"{error!r}. Add --traceback for the details.")
        return _FAILED
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
    return 0


def _import_command(name: str) -> ModuleType:
    """Imports are most of a short run, and searching their objects for garbage adds a fifth."""
    gc.disable()
    try:
        return import_module(f"daskforest.cli.{name}")
    finally:
        gc.freeze()
        gc.enable()


def _complain(kind: str, message: object) -> None:
    line = "".join(char if char.isprintable() else " " for char in str(message))
    print(f"daskforest: {kind}: {line}", file=sys.stderr)
