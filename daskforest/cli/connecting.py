"""Starting local workers, or joining a scheduler, as the options say."""

import asyncio
import json
import logging
import os
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import distributed
from dask.system import CPU_COUNT

_CONNECT_SECONDS = 5
_LOOPBACK = "127.0.0.1"


def tls_settings(arguments: Namespace) -> dict[str, Any]:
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


def connect(arguments: Namespace, stack: ExitStack) -> distributed.Client:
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
