"""Runs a node or proxy as a process: logging, resource limits, signals and exit codes."""

import logging
import os
import resource
import signal
import sys
from collections.abc import Awaitable, Callable

import trio

from slotwise.node.config.settings import Config, ConfigError
from slotwise.node.config.sources import load_config
from slotwise.node.config.usage import usage
from slotwise.node.process.collector import limit_to_young_objects
from slotwise.node.process.log_file import start_logging
from slotwise.node.system.errors import OUT_OF_DESCRIPTORS, StartError
from slotwise.node.wire.listener import ListenError


def run_process(
    name: str, arguments: list[str], serve: Callable[[Config], Awaitable[None]]
) -> None:
    """Serve until asked to stop, and exit."""
    if arguments[:1] in (["--help"], ["-h"]):
        print(usage(name))
        return
    status = 0
    try:
        config = load_config(arguments)
        start_logging(config)
        trio.run(_prepare_and_serve, serve, config)
    except Exception as error:
        if (reason := _explain(error)) is None:
            raise
        print(f"slotwise {name}: {reason}", file=sys.stderr, flush=True)
        status = 1
    logging.shutdown()
    # An ordinary exit would first free the data set object by object.
    os._exit(status)


async def watch_signals(
    stop: Callable[[], None],
    on_sigterm: Callable[[], None] | None = None,
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Calls `stop` on SIGINT and SIGTERM, or `on_sigterm` for the latter if it is given."""
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        task_status.started()
        async for number in signals:
            (on_sigterm if on_sigterm and number == signal.SIGTERM else stop)()


async def _prepare_and_serve(serve: Callable[[Config], Awaitable[None]], config: Config) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    limit_to_young_objects()
    await serve(config)


def _explain(error: BaseException | None) -> str | None:
    """One line for the operator. None for a bug, which deserves its traceback."""
    if isinstance(error, BaseExceptionGroup):
        reasons = list(map(_explain, error.exceptions))
        return reasons[0] if all(reasons) else None
    if isinstance(error, trio.TrioInternalError):
        return _explain(error.__cause__)
    if isinstance(error, ConfigError | ListenError | StartError):
        return str(error)
    if isinstance(error, OSError) and error.errno in OUT_OF_DESCRIPTORS:
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        return f"{error.strerror}: this process may have {limit} (ulimit -n)"
    if isinstance(error, OSError) and error.filename is not None:
        return f"cannot use {error.filename}: {error.strerror}"
    return None
