"""What a launched process runs: `child.py LAUNCHER_PID ROLE MACHINE ARGUMENT...`.

MACHINE is the folder of its disk and clock faults, or empty. Further arguments come as JSON on
standard input, where other users cannot read passwords.
"""

import ctypes
import importlib
import json
import os
import signal
import sys
from pathlib import Path

from slotwise.__main__ import run_server

PR_SET_PDEATHSIG = 1


def main() -> None:
    launcher, role, machine, *arguments = sys.argv[1:]
    # SIGKILL, because a frozen process must not outlive the launcher either.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != int(launcher):
        return
    # Every process is given every setting, so a node must know the proxy's names.
    importlib.import_module("slotwise.proxy.settings")
    parts = {}
    if machine:
        from slotwise.local.faulty_machine import faulty_parts

        parts = faulty_parts(role, Path(machine))
    run_server(role, arguments + json.load(sys.stdin), **parts)


if __name__ == "__main__":
    main()
