"""Runs a node or proxy as a process: logging, resource limits, signals and exit codes."""

import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import Awaitable, Callable

import trio

from slotwise.node.config.general import DIR, LOGFILE, LOGLEVEL
from slotwise.node.config.settings import Config, ConfigError
from slotwise.node.config.sources import load_config
from slotwise.node.config.usage import usage
from slotwise.node.system.errors import OUT_OF_DESCRIPTORS, StartError
from slotwise.node.wire.listener import ListenError

_LEVELS = {
    "debug": logging.DEBUG,
    "verbose": logging.DEBUG,
    "notice": logging.INFO,
    "warning": logging.WARNING,
    "nothing": logging.CRITICAL + 1,
}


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
        _start_logging(config)
        _prepare_interpreter()
        trio.run(serve, config)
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


def _start_logging(config: Config) -> None:
    try:
        path = config[LOGFILE]
        handler: logging.Handler = logging.StreamHandler(sys.stdout)
        if path:
            config[DIR].mkdir(parents=True, exist_ok=True)
            handler = logging.FileHandler(config[DIR] / path)
    except OSError as error:
        raise StartError(f"cannot log to {error.filename}: {error.strerror}") from None
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    config.watch(LOGLEVEL, lambda level: logging.getLogger().setLevel(_LEVELS[level]))
    for note in config.notes:
        logging.warning(note)


def _prepare_interpreter() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # A full collection would walk the data set and stall every client. Long-lived objects must
    # therefore break their own reference cycles.
    gc.freeze()
    gc.set_threshold(10_000, 10, 2**30)
    gc.enable()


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
