"""The `slotwise` command."""

import gc
import importlib
import os
import signal
import sys

# These take any setting as an option, and start without the command-line libraries.
SERVERS = {"node": "slotwise.node.server.main", "proxy": "slotwise.proxy.server"}
# These hold many short-lived lists and make few cycles. Frequent collections double their work.
_MOVING_DATA = {"import", "export", "backup", "restore", "compare"}
_YOUNG_OBJECTS = 500_000


def run_server(role: str, arguments: list[str], **parts: object) -> None:
    """`parts` stand in for the real clock and disk."""
    # Log rotation and closing terminals send it. Child processes inherit this.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # Until the server handles them itself. A container's first process has no default action.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(0))
    # Imports make little garbage, so collecting would only delay the start. The server resumes it.
    gc.disable()
    importlib.import_module(SERVERS[role]).main(arguments, **parts)


def main() -> None:
    arguments = sys.argv[1:]
    if arguments and arguments[0] in SERVERS:
        run_server(arguments[0], arguments[1:])
    elif arguments[:1] == ["probe"]:
        importlib.import_module("slotwise.probe").main(arguments[1:])
    else:
        if _MOVING_DATA.intersection(arguments[:1]):
            gc.set_threshold(_YOUNG_OBJECTS)
            # Unwinding removes their temporary files, which are as large as the data.
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        # Imported here, as servers must not load the command-line libraries.
        from slotwise.cli import app

        app(arguments)


if __name__ == "__main__":
    main()
