"""The `slotwise` command."""

import importlib
import sys
from pathlib import Path

# These take any setting as an option, and start without the command-line libraries.
SERVERS = {"node": "node.server", "proxy": "proxy.server"}


def prefer_own_packages() -> None:
    """A project on the path may have its own module named `cluster`, `node` or `proxy`."""
    sys.path.insert(0, str(Path(__file__).parent.parent))


def run_server(role: str, arguments: list[str]) -> None:
    importlib.import_module(SERVERS[role]).main(arguments)


def main() -> None:
    prefer_own_packages()
    arguments = sys.argv[1:]
    if arguments and arguments[0] in SERVERS:
        run_server(arguments[0], arguments[1:])
    elif arguments[:1] == ["probe"]:
        importlib.import_module("slotwise.probe").main(arguments[1:])
    else:
        from slotwise.cli import app

        app(arguments)


if __name__ == "__main__":
    main()
