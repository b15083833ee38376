"""The log writer: it appends each turn's effects, and holds writes back if the disk fails or lags.

    leading     It logs this node's own effects, one frame for each turn. Entered by `lead`.
    following   It logs only a primary's frames, and applies them later. Entered by `follow`.
    detached    There is no log: the data set is loading, or a standalone node has `appendonly no`.

While it has a log:

    event                      result                                         until
    a sync fails               writes are refused; so are reads, if replies   a retry succeeds
                               were waiting for that sync
    the disk is full           writes are refused, but those in `reserve`     it has room again
    a segment cannot be made   writes are refused                             a retry succeeds
    an append fails            the same, and memory is rebuilt from the log   a retry succeeds
    too much is unsynced       writes wait                                    a sync catches up

Invariants:
- `durable <= end` and `applied <= end`. Memory shows the log up to `applied`, and beyond that only
  the current turn's effects and deferred ones, on which no reply depends.
- If a frame cannot be appended, the turn's replies do not leave.
"""

import contextlib
import logging
from collections import deque
from collections.abc import Callable
from typing import Final

from slotwise.node.engine.engine import Engine
from slotwise.node.storage.barrier import (
    LOADING,
    Barrier,
    may_write,
    needs_log,
    outgrows_reserve,
    outgrows_spent_reserve,
    uses_data,
)
from slotwise.node.storage.directory import Directory
from slotwise.node.storage.frames import Frame, crc32, encode_effects
from slotwise.node.storage.gate import LogGate
from slotwise.node.storage.log import Log
from slotwise.node.storage.scan import LogScan
from slotwise.node.storage.segments import Preallocator
from slotwise.node.storage.stream_records import StreamRecords
from slotwise.node.store.effects import Effect
from slotwise.node.wire.errors import CommandError

logger: Final = logging.getLogger(__name__)

_EVERYSEC_SECONDS: Final = 0.9
_RETRY_SECONDS: Final = 0.25
_SMALL_SYNC: Final = 16 * 2**10


class Writer:
    def __init__(self, engine: Engine, directory: Directory, reload: Callable[[], None]) -> None:
        """`reload` is called when memory holds something that the log does not."""
        self.engine = engine
        self.gate = LogGate(self)
        self.stream_records = StreamRecords(engine)
        # Called with each turn's effects, once they are logged or need not be.
        self.tap: Callable[[list[Effect]], None] | None = None
        # None while the data set is loading, and with `appendonly no`.
        self.log: Log | None = None
        self.end = 0
        self.durable = 0
        self.waits_for_disk = True
        # Why writes are refused, if they are.
        self.error: OSError | None = None
        # Each is called when `gate.progressed` is.
        self.listeners: list[Callable[[], None]] = []
        self._directory = directory
        self._sizes = directory.sizes
        self._reload = reload
        self.reserve = directory.reserve
        self.reserve.changed = self._review
        self._has_shortage = False
        self.preallocator = Preallocator(
            directory.disk, directory.io_worker, directory.random, self.reserve, self._review
        )
        self._term = 0
        self._is_following = False
        self._received: deque[Frame] = deque()
        self._policy = "always"
        self._synced_at = self._retried_at = 0.0
        self._writes = Barrier(engine, needs_log)
        self._reads = Barrier(engine, uses_data)
        self._short = Barrier(engine, outgrows_reserve)
        self._nearly_spent = Barrier(engine, outgrows_spent_reserve)
        self._backlog = Barrier(engine, may_write)
        # While writes are refused, the node's own effects, such as expiry, wait here. No reply
        # depends on them. The turn in which a refusal begins may still hold clients' writes.
        self._deferred: list[bytes] = []
        self._deferred_size = 0
        self._turn_has_writes = False

    @property
    def settled(self) -> int:
        """The offset up to which this node's log counts towards a commit."""
        return self.durable if self.waits_for_disk else self.end

    @property
    def applied(self) -> int:
        """The offset that memory shows."""
        return self._received[0].offset if self._received else self.end

    @property
    def last_term(self) -> int:
        return 0 if self.log is None else self.log.term

    @property
    def takes_all_writes(self) -> bool:
        return self.error is None and not self.is_short

    @property
    def is_short(self) -> bool:
        """See `reserve`."""
        return self._has_shortage

    def use_gate(self, gate: LogGate) -> None:
        self.gate = self.engine.outbox.gate = gate

    def lead(self, term: int) -> int:
        """Log this node's effects under `term`, starting with an empty frame, whose end is
        returned. Raises CommandError if that cannot be written."""
        self._term, self._is_following = term, False
        self._append(encode_effects([]))
        return self.end

    def follow(self) -> None:
        """Log only what `receive` is given."""
        self._is_following = True
        if self.log is None:
            self._take_deferred()
        elif self._deferred:
            self._reload()

    def write(self, effects: list[Effect]) -> None:
        """Raises CommandError if the turn's replies must not leave."""
        if effects and not self._is_following:
            if self.stream_records.followed is not None:
                effects.append(self.stream_records.time_record())
            if self.log is not None and (self.error is None or self._turn_has_writes):
                self._append(encode_effects(effects))
            elif self.log is not None or self.engine.space.replaying:
                self._defer(encode_effects(effects))
            if self.tap is not None:
                self.tap(effects)
        if self.error is not None:
            self._turn_has_writes = False
            if self._reads.is_closed:
                raise CommandError(_unknown_outcome(self.error))

    def receive(self, frame: Frame) -> None:
        """Log a primary's frame, which continues the log, and keep it for `apply_received`. Call
        `sync_received` soon. Raises CommandError if the disk refuses it."""
        log = self._open_log()
        if self.error is not None:
            raise CommandError(_refusal(self.error))
        assert frame.offset == log.end
        self._append_frame(log, frame.term, frame.payload, frame.checksum)
        self._received.append(frame)

    def sync_received(self, is_urgent: bool, is_idle: bool) -> None:
        """`is_urgent` overrides the policy. `is_idle` says that the engine has nothing else to do,
        so it may wait for a small sync itself."""
        log = self.log
        if log is not None and log.durable < log.end:
            if is_urgent:
                log.sync(is_idle and log.end - log.durable < _SMALL_SYNC)
            self._start_sync(log)

    def apply_received(self) -> None:
        """Raises CommandError or BadFrame if a frame does not replay."""
        while self._received:
            self.engine.apply(self._received.popleft().effects())

    def notify(self) -> None:
        self.gate.progressed()
        self.tell_listeners()

    def tell_listeners(self) -> None:
        for listener in self.listeners:
            listener()

    def set_policy(self, policy: str) -> None:
        """One of `appendfsync`'s."""
        self._policy = policy
        self.waits_for_disk = policy == "always"
        if self.log is not None and self.waits_for_disk:
            self.log.sync()
        self._review()

    def open_log(self, scan: LogScan) -> Log:
        """It is not in use until `attach`."""
        directory = self._directory
        log = Log(
            directory.disk,
            directory.sync_worker,
            self.preallocator,
            self._sizes,
            scan,
            self._review,
        )
        log.sync()
        return log

    def attach(self, log: Log) -> None:
        self.log = log
        self.end = log.end
        self._review()

    def detach(self) -> Log | None:
        log, self.log = self.log, None
        self._take_deferred()
        self._received.clear()
        return log

    def stop_logging(self) -> None:
        """No log will follow the one that was detached."""
        self.durable = self.end
        self.preallocator.error = None
        self.reserve.release()
        self._review()

    def tick(self) -> None:
        log, now = self.log, self.engine.clock.steady()
        if log is None:
            return
        if not self.takes_all_writes and now - self._retried_at >= _RETRY_SECONDS:
            self._retried_at = now
            self._review()
            self.preallocator.retry()
            log.sync()
        if self._policy == "everysec" and now - self._synced_at >= _EVERYSEC_SECONDS:
            self._synced_at = now
            log.sync()
        log.seal()

    def _open_log(self) -> Log:
        if self.log is None:
            raise LOADING.again()
        return self.log

    def _append(self, payload: bytes) -> None:
        log = self._open_log()
        header = self._append_frame(log, self._term, payload, crc32(payload))
        # The replicas first, as they have further to go.
        self.gate.appended(header, payload)
        self._start_sync(log)

    def _append_frame(self, log: Log, term: int, payload: bytes, checksum: int) -> bytes:
        try:
            header = log.append(term, payload, checksum)
        except OSError as error:
            self.preallocator.fail(error, self._sizes.room_for(len(payload)))
            self._reload()
            self._review()
            raise CommandError(_unknown_outcome(error)) from None
        self.end = log.end
        return header

    def _start_sync(self, log: Log) -> None:
        unsynced = log.end - log.durable
        if self.waits_for_disk or unsynced > self._sizes.early_sync:
            log.sync()
        if unsynced > self._sizes.backlog:
            self._backlog.delay()

    def _defer(self, payload: bytes) -> None:
        self._deferred.append(payload)
        self._deferred_size += len(payload)
        if self._deferred_size > self._sizes.backlog:
            self._append_deferred()

    def _append_deferred(self) -> None:
        if self.log is not None:
            with contextlib.suppress(CommandError):
                for payload in self._take_deferred():
                    self._append(payload)

    def _take_deferred(self) -> list[bytes]:
        payloads, self._deferred, self._deferred_size = self._deferred, [], 0
        return payloads

    def _review(self) -> None:
        """After every sync, and whatever else may change which commands can be served."""
        log = self.log
        if log is not None:
            self.durable = log.durable
        sync_error = None if log is None else log.error
        error = sync_error or self.preallocator.error
        if error is not None:
            self._refuse(error, sync_error is not None and self.settled < self.end)
        elif self.error is not None or self._deferred:
            self._accept()
        shortage = self.reserve.shortage
        if shortage is not None or self._has_shortage:
            self._ration(shortage)
        if self._backlog.is_closed and (error or self.end - self.durable <= self._sizes.backlog):
            self._backlog.lift()
        self.notify()

    def _ration(self, shortage: OSError | None) -> None:
        self._has_shortage = shortage is not None
        if shortage is None:
            self._short.lift()
            self._nearly_spent.lift()
        elif self.reserve.is_nearly_spent():
            self._short.lift()
            self._nearly_spent.refuse(CommandError(f"{_refusal(shortage)}. FLUSHALL still works."))
        else:
            self._nearly_spent.lift()
            self._short.refuse(CommandError(f"{_refusal(shortage)}. DEL and FLUSHALL still work."))

    def _refuse(self, error: OSError, is_stuck: bool) -> None:
        """`is_stuck` means that memory holds unsynced writes, so reads cannot be answered
        either."""
        if self.error is None:
            logger.error("Refusing writes, as the log cannot be written: %s", _reason(error))
            self._turn_has_writes = self.engine.busy or bool(
                self.engine.space.effect_buffer.effects
            )
        self.error = error
        self._writes.refuse(CommandError(_refusal(error)))
        if is_stuck:
            self._reads.refuse(CommandError(_refusal(error)))
            self.engine.outbox.refuse_held(_unknown_outcome(error))
        else:
            self._reads.lift()

    def _accept(self) -> None:
        if self.error is not None:
            logger.info("Accepting writes again")
        self.error = None
        self._writes.lift()
        self._reads.lift()
        self._append_deferred()


def _reason(error: OSError) -> str:
    return error.strerror or str(error)


def _refusal(error: OSError) -> str:
    return f"MISCONF Errors writing to the AOF file: {_reason(error)}"


def _unknown_outcome(error: OSError) -> str:
    return f"{_refusal(error)}. This request may or may not have taken effect."
