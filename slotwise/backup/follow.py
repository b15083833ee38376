"""Keeps a backup up to date, by starting and stopping recorders.

| Recorders | What happens | Next |
|---|---|---|
| one | It resumes the last chain, or starts one. | two, once a new snapshot pays |
| two | The second takes a snapshot and catches up, while the first goes on. | one |

A recorder that meets a gap ends, and a new chain starts if it was the only one. Any other error
ends the command, and the next run resumes.
"""

import signal
import time
from contextlib import suppress

from slotwise.backup.chains import find_chains
from slotwise.backup.recorder import Recorder
from slotwise.backup.times import SECOND, now, show
from slotwise.backup.writer import ChainWriter, prune, recover
from slotwise.node.changes.types import Gap, Position
from slotwise.node.storage.layout import Damage
from slotwise.node.system.disk import Disk
from slotwise.primaries import TransferError
from slotwise.transfer import counted, say

_POLL_SECONDS = 0.05
_IN_SYNC = SECOND
_BEHIND = 3 * SECOND
_FINISH = 5 * SECOND
_REPORT_EVERY = 5 * SECOND
_PRUNE_EVERY = 60 * SECOND
# A new snapshot pays once the changes are larger than the old one, and than this.
_LEAST_CHANGES_BYTES = 64 * 2**20


def repair(disk: Disk) -> None:
    recover(disk, lambda damage: say(f"Damaged: {damage.explain(disk)}"))


class Follower:
    def __init__(self, disk: Disk, address: str, keep: int | None) -> None:
        self._disk = disk
        self._address = address
        self._keep = keep
        self._recorders: list[Recorder] = []
        # The recorder whose snapshot has yet to be announced.
        self._starting: Recorder | None = None
        # Up to when the chains so far reach. 0 if there is none.
        self._end = 0
        self._is_in_sync = False
        self._obstacle = ""
        self._reported_at = now()
        self._pruned_at = 0
        self._interrupted_at: int | None = None

    def run(self) -> None:
        signal.signal(signal.SIGINT, self._on_signal)
        signal.signal(signal.SIGTERM, self._on_signal)
        self._add(self._last_chain())
        try:
            while not self._is_finished():
                time.sleep(_POLL_SECONDS)
                self._review()
                self._report()
                self._prune()
        finally:
            self._stop(self._recorders)
        chain = self._recorders[0].chain
        if chain is None:
            raise TransferError("stopped before the snapshot was complete")
        say(f"Stopped. The backup reaches {show(chain.end)}")

    def _on_signal(self, number: int, _: object) -> None:
        self._interrupted_at = now()
        # A second one ends the process, which the files are made to survive.
        signal.signal(number, signal.SIG_DFL)

    def _is_finished(self) -> bool:
        first, asked_at = self._recorders[0], self._interrupted_at
        return asked_at is not None and (
            first.chain is None or first.current_at >= asked_at or now() - asked_at > _FINISH
        )

    def _last_chain(self) -> ChainWriter | None:
        """If it can be resumed."""
        if not (chains := find_chains(self._disk)):
            return None
        try:
            chains[-1].check_snapshot()
            chain = ChainWriter(self._disk, chains[-1])
        except Damage as damage:
            say(f"Damaged: {damage.explain(self._disk)}")
            return None
        self._end = chain.end
        # A single snapshot has no position.
        with suppress(ValueError):
            Position.decode(chain.position)
            say(f"Resuming from {show(chain.end)}")
            return chain
        return None

    def _add(self, chain: ChainWriter | None) -> None:
        recorder = Recorder(self._disk, self._address, chain, next(iter(self._recorders), None))
        self._recorders.append(recorder)
        self._starting = recorder if chain is None else None
        recorder.start()

    def _review(self) -> None:
        ended = [each for each in self._recorders if not each.is_alive()]
        self._announce_snapshot()
        for recorder in ended:
            if not isinstance(recorder.error, Gap):
                raise recorder.error or AssertionError
            say(f"The changes cannot be followed further: {recorder.error}")
            self._retire(recorder)
        if not self._recorders:
            self._is_in_sync = False
            self._add(None)
        elif len(self._recorders) > 1:
            if self._starting is None and now() - self._recorders[1].current_at < _IN_SYNC:
                self._retire(self._recorders[0])
        elif self._is_in_sync and self._starting is None and self._snapshot_pays():
            self._add(None)

    def _announce_snapshot(self) -> None:
        if (recorder := self._starting) is None or (chain := recorder.chain) is None:
            return
        self._starting = None
        say(f"Saved a snapshot of {counted(recorder.progress[0], 'key')} at {show(chain.start)}")
        end = max([self._end, *(o.chain.end for o in self._recorders[:-1] if o.chain)])
        if 0 < end < chain.start:
            say(f"Gap: nothing can be restored between {show(end)} and {show(chain.start)}")

    def _retire(self, recorder: Recorder) -> None:
        recorder.stop()
        recorder.join()
        if recorder.error is not None and not isinstance(recorder.error, Gap):
            raise recorder.error
        self._recorders.remove(recorder)
        self._end = max(self._end, recorder.chain.end if recorder.chain else 0)

    def _stop(self, recorders: list[Recorder]) -> None:
        for recorder in recorders:
            recorder.stop()
        for recorder in recorders:
            recorder.join(_FINISH / SECOND)

    def _snapshot_pays(self) -> bool:
        chain = self._recorders[0].chain
        if chain is None or self._interrupted_at is not None:
            return False
        # Only whole chains are deleted, so none may grow much older than what is to be kept.
        is_old = self._keep is not None and chain.end - chain.start > self._keep // 2
        return is_old or chain.changes_size > max(chain.snapshot_size, _LEAST_CHANGES_BYTES)

    def _prune(self) -> None:
        chain, keep = self._recorders[0].chain, self._keep
        if keep is None or chain is None or len(self._recorders) > 1:
            return
        if now() - self._pruned_at > min(_PRUNE_EVERY, keep // 10):
            # Neither this machine's clock nor the cluster's alone can make it delete too much.
            prune(self._disk, min(now(), chain.end) - keep)
            self._pruned_at = now()

    def _report(self) -> None:
        first, last = self._recorders[0], self._recorders[-1]
        lag, obstacle = now() - first.current_at, first.obstacle or last.obstacle
        is_due = now() - self._reported_at > _REPORT_EVERY
        if lag > _BEHIND:
            self._is_in_sync = False
        if obstacle and obstacle != self._obstacle and (is_due or not self._is_in_sync):
            say(f"Waiting: {obstacle}")
            self._obstacle, self._is_in_sync = obstacle, self._is_in_sync and not first.obstacle
        elif lag < _IN_SYNC and not (self._is_in_sync or first.obstacle):
            say("The backup is in sync")
            self._obstacle, self._is_in_sync = "", True
        elif obstacle or not is_due:
            return
        elif last.chain is None:
            say("Taking a snapshot: {:,} of about {:,} keys".format(*last.progress))
        elif not self._is_in_sync and first.chain is not None:
            say(f"Catching up: the backup reaches {show(first.chain.end)}")
        self._reported_at = now()
