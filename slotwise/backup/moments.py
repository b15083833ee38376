"""Rebuilds the data of one moment, as an RDB file."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from slotwise.backup.chains import Chain, find_chains
from slotwise.backup.listing import examine, joined
from slotwise.backup.times import show
from slotwise.inbound.replay import save, scratch_engine
from slotwise.node.changes.replay import apply_change
from slotwise.node.changes.types import Configuration
from slotwise.node.engine.engine import Engine
from slotwise.node.rdb.loader import Loader
from slotwise.node.storage.layout import Damage
from slotwise.node.storage.scan import read_snapshot
from slotwise.node.system.disk import Disk, RealDisk
from slotwise.node.wire.errors import CommandError
from slotwise.primaries import TransferError
from slotwise.transfer import progress_bar

_NEVER = 2**64


class Moment(NamedTuple):
    time: int
    # The backup's own snapshot, if nothing had changed since.
    file: Path
    configuration: Configuration | None


def rebuild(directory: Path, until: int | None, result: Path) -> Moment:
    """With every change before `until`, or all that there are. Raises TransferError."""
    with closing(RealDisk(directory)) as disk:
        if not (chains := find_chains(disk)):
            raise TransferError(f"{directory} holds no backup")
        try:
            chain = _latest(chains) if until is None else _covering(disk, chains, until)
            return _replay(disk, chain, until, result)
        except Damage as damage:
            advice = f"`slotwise backup {directory} --list` shows what can be restored"
            raise TransferError(f"{damage.explain(disk)}; {advice}") from None


def _latest(chains: list[Chain]) -> Chain:
    """The last chain, unless the one before it went on for longer while they overlapped."""
    last = chains[-1]
    end, damage = last.extent()
    if damage is not None:
        raise damage
    for chain in chains[-2:-1]:
        if chain.extent().end > end and chain.start <= last.start:
            return chain
    return last


def _covering(disk: Disk, chains: list[Chain], moment: int) -> Chain:
    suspect, has_begun = None, False
    for chain in reversed(chains):
        try:
            if chain.start <= moment:
                if any(record.time >= moment for record in chain.records()):
                    return chain
                has_begun = True
        except Damage as damage:
            # Damage to a chain before the moment's own is not the reason.
            suspect = suspect or (None if has_begun else damage)
    if suspect is not None:
        raise suspect
    covered = "; ".join(map(str, joined(list(examine(chains)[0].values())))) or "nothing"
    raise TransferError(f"{show(moment)} is not covered. The backup covers {covered}")


def _replay(disk: Disk, chain: Chain, until: int | None, result: Path) -> Moment:
    configuration, engine = chain.info.configuration, None
    stop, reached = _NEVER if until is None else until, chain.start
    with progress_bar() as progress:
        task = progress.add_task("Checking", total=chain.info.size)
        chain.check_snapshot(partial(progress.advance, task))
        for record in chain.records():
            for change in record.body().changes:
                if change.time >= stop:
                    break
                configuration = change.configuration or configuration
                if change.effects and engine is None:
                    engine = scratch_engine()
                    progress.reset(task, description="Loading")
                    for position in read_snapshot(disk, chain.snapshot, Loader(engine)):
                        progress.update(task, completed=position)
                    progress.reset(task, description="Replaying", total=chain.last_segment)
                if engine is not None:
                    _apply(engine, change.effects, record.name)
            progress.advance(task, record.is_last)
            if (reached := record.time) >= stop:
                break
    if engine is None:
        return Moment(min(reached, stop), Path(disk.describe(chain.snapshot)), configuration)
    with result.open("wb") as file:
        save(engine, file)
    return Moment(min(reached, stop), result, configuration)


def _apply(engine: Engine, effects: list[list[bytes] | int], name: str) -> None:
    try:
        apply_change(engine, effects)
    except CommandError as error:
        raise Damage(name, None, f"a change cannot be replayed: {error.message}") from None
    except IndexError:
        raise Damage(name, None, "a change is in a database that is not supported") from None
    while engine.space.lazy_free.step():
        pass
