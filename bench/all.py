"""Prints every table of docs/performance.md, by running each benchmark that the page names."""

import re
import shlex
import subprocess
import sys

from chart import PAGE
from cyclopts import run

_COMMAND = re.compile(r"`(bench/\w+\.py[^`]*)`")
_NOT_BENCHMARKS = ("bench/all.py", "bench/chart.py")


def main(only: str = "") -> None:
    """--only is a regular expression for the commands to run."""
    named = dict.fromkeys(" ".join(each.split()) for each in _COMMAND.findall(PAGE.read_text()))
    failed = []
    for command in named:
        if re.search(only, command) and not command.startswith(_NOT_BENCHMARKS):
            print(f"\n$ {command}", flush=True)
            words = [sys.executable, *shlex.split(command)]
            if subprocess.run(words, cwd=PAGE.parents[1], check=False).returncode:
                failed.append(command)
    if failed:
        sys.exit(f"Failed: {'; '.join(failed)}")


if __name__ == "__main__":
    run(main)
