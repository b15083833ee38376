"""Replays an AOF in this process's memory, and saves the result as an RDB file."""

from contextlib import closing
from pathlib import Path
from typing import IO

import slotwise.node.handlers.catalogue  # noqa: F401 (fills the table of commands)
from slotwise.inbound.files import Unsupported
from slotwise.node.config.settings import Config
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Clock, Host
from slotwise.node.rdb.writer import Snapshot
from slotwise.node.server.build import build_node
from slotwise.node.storage.layout import Damage
from slotwise.node.storage.redis_aof import AofReplay
from slotwise.node.system.disk import RealDisk
from slotwise.primaries import TransferError
from slotwise.transfer import progress_bar

_DATABASES = 1024


def scratch_engine() -> Engine:
    """It has no files and no clients, and nothing expires in it."""
    return build_node(Config(databases=_DATABASES, hold_expiry="yes"), Clock(), Host()).engine


def save(engine: Engine, file: IO[bytes]) -> None:
    snapshot = Snapshot(engine)
    with progress_bar() as progress:
        task = progress.add_task("Saving", total=int(snapshot.expected_keys))
        while not snapshot.done:
            file.write(snapshot.step())
            progress.update(task, completed=int(snapshot.keys))


def replay(parts: list[Path], result: Path, unsupported: Unsupported) -> None:
    """The parts are in one directory."""
    engine = scratch_engine()
    with progress_bar() as progress, closing(RealDisk(parts[0].parent)) as disk:
        task = progress.add_task("Replaying", total=sum(part.stat().st_size for part in parts))
        aof = AofReplay(engine, disk, unsupported)
        try:
            for position in aof.run([part.name for part in parts]):
                progress.update(task, completed=position)
        except Damage as damage:
            raise TransferError(damage.explain(disk)) from None
    if aof.unfinished:
        print(
            f"Not imported: an unfinished write, the last {aof.unfinished:,} bytes of {parts[-1]}."
        )
    with result.open("wb") as file:
        save(engine, file)
