"""What commands share: where work runs, how data is opened, and where words go."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
import fsspec

from daskforest.cli.connecting import connect, tls_settings
from daskforest.cluster.runner import Runner
from daskforest.forest.locations import identity_of
from daskforest.inspection.display import plain, printable
from daskforest.io.options import ReadOptions
from daskforest.io.source import Source


def note(text: str) -> None:
    """Tell the user something that is not the command's result."""
    print(printable(text), file=sys.stderr)


def show(arguments: Namespace, text: str, data: Any) -> None:
    """Print the command's result."""
    print(json.dumps(plain(data), indent=2, allow_nan=False) if arguments.json else text)


@contextmanager
def running(arguments: Namespace) -> Iterator[Runner]:
    """Start or join the cluster that the options name, if they name one."""
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(tls_settings(arguments), num_workers=arguments.threads))
        if arguments.workers or arguments.scheduler or arguments.scheduler_file:
            client = stack.enter_context(connect(arguments, stack))
            note(f"Dashboard: {client.dashboard_link}")
            if not client.nthreads():
                note("The scheduler has no workers yet. Waiting for one.")
        runner = stack.enter_context(Runner())
        runner.check_workers()
        yield runner


def read_options(arguments: Namespace) -> ReadOptions:
    return ReadOptions(
        tuple(arguments.filter),
        dict(arguments.type),
        tuple(arguments.missing),
        arguments.decimal,
        arguments.date_order,
        arguments.delimiter,
        arguments.encoding,
        arguments.header_line,
        arguments.footer_rows,
    )


def listed_columns(given: Sequence[str], source: Source) -> list[str]:
    """Names given as words of their own or between commas."""
    names: list[str] = []
    for text in given:
        is_list = "," in text and text not in source.names
        names += filter(None, map(str.strip, text.split(","))) if is_list else [text]
    return list(dict.fromkeys(names))


def refuse_to_replace_input(location: str, source: Source | None, *others: str) -> None:
    inputs = [fsspec.url_to_fs(other) for other in others]
    inputs += [(file.filesystem, file.path) for file in source.files] if source else []
    if identity_of(*fsspec.url_to_fs(location)) in (identity_of(*place) for place in inputs):
        raise ValueError(f"{location} is one of the inputs. Write to another file.")
