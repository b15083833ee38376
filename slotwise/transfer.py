"""`slotwise export`, and how the commands that move data show progress and errors."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console
from rich.progress import Progress

from slotwise.outbound.reader import ChangeReader
from slotwise.primaries import DEFAULT_ADDRESS, Primaries, TransferError

Flag = Annotated[bool, Parameter(negative=())]


def export_file(file: Path, /, *, address: str = DEFAULT_ADDRESS) -> None:
    """Write all keys and function libraries of a running cluster or node to one RDB file.

    The file shows each shard at one instant, and holds every write that was answered before the
    export began. A transaction across shards is in it whole or not at all; such transactions wait
    for a moment at the start. The password is read from SLOTWISE_PASSWORD.

    Parameters
    ----------
    file
        Where to write. A file of that name is replaced only once the new one is complete.
    address
        A node or the proxy, as host:port, or a redis:// or rediss:// URL.
    """
    with reported("export"), closing(Primaries(address)) as primaries, progress_bar() as progress:
        if not file.parent.is_dir() or (file.exists() and not file.is_file()):
            raise TransferError(f"{file} cannot be written as a file")
        with closing(ChangeReader(primaries)) as reader:
            task = progress.add_task("Exporting")
            with tempfile.TemporaryDirectory(dir=file.parent) as folder:
                draft = Path(folder, file.name)
                draft.touch(0o600)
                with draft.open("wb") as target:
                    keys = reader.snapshot(
                        target.write,
                        lambda done, total: progress.update(task, completed=done, total=total),
                        follow=False,
                    ).keys
                    target.flush()
                    os.fsync(target.fileno())
                draft.replace(file)
    print(f"Exported {counted(keys, 'key')} to {file}.")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def progress_bar() -> Progress:
    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)


@contextmanager
def reported(command: str) -> Iterator[None]:
    try:
        yield
    except (TransferError, OSError) as error:
        raise SystemExit(f"slotwise {command}: {error}") from None
