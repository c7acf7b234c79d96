"""What commands share: where work runs, how data is opened, and where words go."""

import asyncio
import json
import logging
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
import distributed
from dask.system import CPU_COUNT

from daskforest.cluster.runner import Runner
from daskforest.inspection.display import plain, printable
from daskforest.io.options import ReadOptions
from daskforest.io.source import Source

_CONNECT_SECONDS = 5
_LOOPBACK = "127.0.0.1"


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
        stack.enter_context(
            dask.config.set(_tls_settings(arguments), num_workers=arguments.threads)
        )
        if arguments.workers or arguments.scheduler or arguments.scheduler_file:
            client = stack.enter_context(_connect(arguments, stack))
            note(f"Dashboard: {client.dashboard_link}")
            if not client.nthreads():
                note("The scheduler has no workers yet. Waiting for one.")
        runner = stack.enter_context(Runner())
        runner.check_workers()
        yield runner


def _tls_settings(arguments: Namespace) -> dict[str, Any]:
    files = {
        "ca-file": arguments.tls_ca_file,
        "client.cert": arguments.tls_cert,
        "client.key": arguments.tls_key,
    }
    if not any(files.values()):
        return {}
    if not (arguments.scheduler or arguments.scheduler_file):
        raise ValueError("The --tls options are for --scheduler or --scheduler-file.")
    if not (arguments.tls_ca_file and arguments.tls_cert):
        raise ValueError("Mutual TLS needs both --tls-ca-file and --tls-cert.")
    for file in filter(None, files.values()):
        if not os.path.isfile(file):
            raise FileNotFoundError(f"There is no TLS file {file}.")
    settings = {f"tls.{name}": file for name, file in files.items()}
    settings |= {"require-encryption": True, "default-scheme": "tls"}
    return {f"distributed.comm.{name}": value for name, value in settings.items()}


def _connect(arguments: Namespace, stack: ExitStack) -> distributed.Client:
    if arguments.workers:
        cluster = distributed.LocalCluster(
            n_workers=arguments.workers,
            threads_per_worker=max(1, CPU_COUNT // arguments.workers),
            host=_LOOPBACK,
            dashboard_address=f"{_LOOPBACK}:0",
            worker_dashboard_address=f"{_LOOPBACK}:0",
            # A worker would log each of the user's mistakes again, with its traceback.
            silence_logs=logging.WARNING if arguments.traceback else logging.CRITICAL,
        )
        return distributed.Client(stack.enter_context(cluster))
    address = arguments.scheduler or _address_in(arguments.scheduler_file)
    scheme = distributed.comm.parse_address(address)[0]
    security = distributed.Security().get_connection_args("client")
    if scheme == "tls" and security["ssl_context"] is None:
        raise ValueError(f"{address} needs --tls-ca-file, --tls-cert and --tls-key.")
    if scheme == "tcp" and security["require_encryption"]:
        raise ValueError(f"{address} is not encrypted. With TLS, give a tls:// address.")
    try:
        # A client's own timeout misses a port that accepts the connection and then says nothing.
        asyncio.run(asyncio.wait_for(_greet(address, security), _CONNECT_SECONDS))
    except OSError as error:
        hint = " If it is running, check the TLS certificates." * (scheme == "tls")
        raise OSError(
            f"No Dask scheduler at {address} answered in {_CONNECT_SECONDS} s.{hint}"
        ) from error
    return distributed.Client(address)


def _address_in(scheduler_file: str) -> str:
    try:
        return json.loads(Path(scheduler_file).read_bytes())["address"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ValueError(f"Found no scheduler file with an address at {scheduler_file}.") from error


async def _greet(address: str, security: dict[str, Any]) -> None:
    connection = await distributed.comm.connect(address, **security)
    await connection.close()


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
    lists = ([text] if text in source.names else text.split(",") for text in given)
    return list(
        dict.fromkeys(name.strip() if len(names) > 1 else name for names in lists for name in names)
    )


def refuse_to_replace_input(location: str, source: Source, *others: str) -> None:
    target = os.path.realpath(location)
    if any(os.path.realpath(path) == target for path in (*others, *(f.path for f in source.files))):
        raise ValueError(f"{location} is one of the inputs. Write to another file.")
