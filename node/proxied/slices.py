"""Takes a slice of a one-shot transaction from its arrival to its vote.

    arrived    Any part that the guards would not run at once has the slice refused.
    waiting    For its locks, if it asked to, and for half of the proxy's patience at most.
    running    Its commands run with undo on. A part that cannot finish here has the slice refused.
    prepared   See `txn.one_shots`.

A slice never holds up the node or the stream. A refused part comes back as an ordinary run, which
can wait, redirect, span shards or fail by itself.
"""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64

from slotwise.node.clustering.router import NO_SLOT, Router
from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import WHOLE, Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.eviction import used_memory
from slotwise.node.engine.interfaces import Postpone, Supervisor
from slotwise.node.engine.member_expiry import has_backlog
from slotwise.node.engine.memory_limit import MAXMEMORY
from slotwise.node.engine.prefetching import prefetch_requests
from slotwise.node.proxied.client import PREFETCHED, ProxiedClient
from slotwise.node.proxied.messages import Granted, Part, Refused, Slice, Vote
from slotwise.node.proxied.stream import ProxyStream
from slotwise.node.scripting.runner import Runner
from slotwise.node.txn.branch import Branch
from slotwise.node.txn.footprint import Footprint, is_publication, only_adds
from slotwise.node.txn.locks import KeySet, LockWaiter
from slotwise.node.txn.one_shots import one_shot_id
from slotwise.node.txn.service import Transactions
from slotwise.node.wire.errors import CommandError

# A slice's replies are logged, so large reads are better off in a run.
_LARGEST_REPLIES: Final = 256 * 1024
# Other clients' requests wait for a script in a slice, on several shards.
_LONGEST_SCRIPT_SECONDS: Final = 0.02
# Nothing can be evicted or refused in the middle of a slice, so it may pass `maxmemory` a little.
_OVERSHOOT_DIVISOR: Final = 64
_MAY_ADD_DATA: Final = table.DENYOOM | table.MAY_REPLICATE


class _AdmittedPart:
    def __init__(self, client: ProxiedClient, part: Part) -> None:
        self.client = client
        self.requests: list[list[bytes]] = part.commands
        self.microseconds: list[int] = part.microseconds
        self.commands: list[Command] = []
        self.keys: list[bytes] = []


class _WaitingSlice:
    def __init__(self, slices: Slices, stream: ProxyStream, item: Slice, wanted: KeySet) -> None:
        self.slices = slices
        self.stream = stream
        self.item = item
        self.waiter: LockWaiter | None = LockWaiter(wanted, self.granted, self.give_up)

    def granted(self) -> None:
        self.slices.stop_waiting(self.stream, self.item.number)
        self.slices.take(self.stream, self.item, True)

    def give_up(self) -> None:
        self.slices.stop_waiting(self.stream, self.item.number)
        self.slices.refuse_locked_parts(self.stream, self.item)


class Slices(Supervisor):
    """While a slice runs, it is the dispatcher's supervisor, and confines scripts to this shard."""

    def __init__(
        self, engine: Engine, router: Router, transactions: Transactions, runner: Runner
    ) -> None:
        self.waiting: dict[tuple[ProxyStream, int], _WaitingSlice] = {}
        self._engine = engine
        self._router = router
        self._runner = runner
        self._locks = transactions.participant.locks
        self._holds = transactions.holds
        self._one_shots = transactions.one_shots
        self._held = KeySet(set())
        self._is_cut_short = False
        # Counts the slices' commands. For each key that clients wait for, the first that wrote it.
        self._position = 0
        self._awaited: dict[bytes, int] = {}
        self._maxmemory = self._most_memory = 0
        engine.config.watch(MAXMEMORY, self._set_maxmemory)

    def take(self, stream: ProxyStream, item: Slice, has_waited: bool = False) -> None:
        name = one_shot_id(stream.proxy, item.number)
        is_open = stream.is_complete and not self._engine.busy
        if not (is_open and self._one_shots.may_prepare(stream.proxy, item.number, item.shards)):
            _refuse(stream, item, [part.client for part in item.parts])
            return
        refused: list[int] = []
        parts = self._admit(stream, item, refused)
        wanted = KeySet({key for part in parts for key in part.keys})
        if len(refused) == 0 and self._holds.active:
            refused = [p.client.key for p in parts if self._holds.refuses(name, KeySet({*p.keys}))]
        if len(refused) > 0:
            _refuse(stream, item, refused)
            return
        branch = Branch(name, self._engine, None, [])
        if self._locks.take(branch.held, wanted):
            if self._prepare(stream, item, parts, branch) and item.waits:
                stream.tell_now([Granted(item.number, has_waited)])
        elif item.waits and not has_waited:
            waiting = self.waiting[stream, item.number] = _WaitingSlice(self, stream, item, wanted)
            assert waiting.waiter is not None
            self._locks.wait(waiting.waiter)
            self._engine.scheduler.after(item.patience_ms / 2000, waiting.give_up)
        else:
            _refuse(stream, item, [])

    def stop_waiting(self, stream: ProxyStream, number: int) -> None:
        waiting = self.waiting.pop((stream, number), None)
        if waiting is not None and waiting.waiter is not None:
            self._locks.cancel_wait(waiting.waiter)
            self._engine.scheduler.cancel(waiting.give_up)
            waiting.waiter = None

    def refuse_locked_parts(self, stream: ProxyStream, item: Slice) -> None:
        refused: list[int] = []
        parts = self._admit(stream, item, refused)
        space = self._engine.space
        refused += [part.client.key for part in parts if space.any_locked(part.keys)]
        _refuse(stream, item, refused or [part.client.key for part in parts])

    def run_nested(self, client: Client, command: Command, args: list[bytes]) -> None:
        footprint = Footprint()
        footprint.add(command, args, True)
        # A message would wait for the outcome, and later ones would overtake it.
        fits = not (footprint.is_shard_wide or is_publication(command))
        fits = fits and not self._overtakes_a_waiter(client, command, args)
        fits = fits and not self._meets_backlog(client, footprint.keys, client.db.space.now)
        if fits and self._lock_more(footprint.keys):
            self._engine.dispatcher.call(client, command, args)
        else:
            self._cut_short()

    def _admit(self, stream: ProxyStream, item: Slice, refused: list[int]) -> list[_AdmittedPart]:
        self._engine.dispatcher.read_clock()
        parts: list[_AdmittedPart] = []
        for part in item.parts:
            client = stream.clients.get(part.client)
            admitted = None if client is None else _AdmittedPart(client, part)
            if admitted is not None and self._may_run(admitted, part.is_split, item.now):
                parts.append(admitted)
            else:
                refused.append(part.client)
        return parts

    def _may_run(self, part: _AdmittedPart, is_split: bool, now: i64) -> bool:
        client, dispatcher = part.client, self._engine.dispatcher
        if len(client.refusal) > 0 or (is_split and not client.stream_of.may_split(client)):
            return False
        client.reach = WHOLE
        try:
            for args in part.requests:
                command = table.lookup(args)
                dispatcher.admit(client, command, args)
                part.commands.append(command)
                if command.sole_key > 0:
                    part.keys.append(args[command.sole_key])
                else:
                    part.keys += command.keys(args)
        except CommandError:
            return False
        except Postpone:
            self._engine.unpark(client)
            return False
        is_here = self._router.first_foreign(part.keys) == NO_SLOT
        return is_here and not self._meets_backlog(client, part.keys, now)

    def _meets_backlog(self, client: Client, keys: list[bytes], now: i64) -> bool:
        is_possible = self._engine.dispatcher.expects_backlog
        return is_possible and any(has_backlog(client.db, key, now) for key in keys)

    def _prepare(
        self, stream: ProxyStream, item: Slice, parts: list[_AdmittedPart], branch: Branch
    ) -> bool:
        engine, refused = self._engine, []
        space, dispatcher = engine.space, engine.dispatcher
        replies: list[list[bytes]] = []
        limit = self._maxmemory
        self._most_memory = limit and max(limit, used_memory(space)) + limit // _OVERSHOOT_DIVISOR
        usual, dispatcher.supervisor = dispatcher.supervisor, self
        # Locked keys do not expire, except for the branch that holds their locks.
        self._held, space.has_locks = branch.held, False
        self._runner.yield_hook = self._check_time
        branch.changes.open(len(space.registered_listeners) > 0)
        for part in parts:
            replies.append(self._run(part, item.now))
            if self._is_cut_short:
                refused.append(part.client.key)
        branch.changes.close()
        self._awaited.clear()
        self._held, space.has_locks = KeySet(set()), True
        dispatcher.supervisor, self._runner.yield_hook = usual, None
        dispatcher.read_clock()
        if len(refused) > 0:
            branch.discard()
            self._locks.release(branch.held)
            _refuse(stream, item, refused)
            return False
        self._one_shots.prepare(branch, item.shards, replies, item.patience_ms)
        is_awaited = item.waits or self._locks.waiting > 0 or len(engine.blocking.queues) > 0
        stream.tell_once_committed(Vote(item.number, replies, is_awaited))
        return True

    def _run(self, part: _AdmittedPart, now: i64) -> list[bytes]:
        client, engine = part.client, self._engine
        replies: list[bytes] = []
        size: i64 = 0
        scripts: i64 = 0
        self._is_cut_short = False
        client.now, client.may_block = now, False
        for index in range(len(part.commands)):
            if index % PREFETCHED == 0 and index + 1 < len(part.commands):
                coming = part.requests[index : index + PREFETCHED]
                prefetch_requests(client.db, coming)
            command, args = part.commands[index], part.requests[index]
            self._position += 1
            is_full = command.flags & _MAY_ADD_DATA != 0 and self._is_out_of_room()
            if is_full or self._overtakes_a_waiter(client, command, args):
                self._is_cut_short = True
                break
            if command.is_script():
                client.microseconds = part.microseconds[scripts]
                scripts += 1
            client.last_command = command
            engine.dispatcher.run(client, command, args)
            reply = client.reply.take()
            replies.append(reply)
            size += len(reply)
            if size > _LARGEST_REPLIES or client.closing or self._is_cut_short:
                self._is_cut_short, client.reply.overflowed = True, False
                break
        client.now, client.may_block, client.has_logged, client.saw_data = 0, True, False, False
        return replies

    def _overtakes_a_waiter(self, client: Client, command: Command, args: list[bytes]) -> bool:
        """A blocked client is served only after the outcome. So once a command may have given it
        something, later ones may only add to that key."""
        queues = self._engine.blocking.queues
        if len(queues) == 0 or command.is_script():
            return False
        for key in command.keys(args):
            if (int(client.db.index), key) in queues:
                is_later = self._awaited.get(key, self._position) != self._position
                if is_later and not only_adds(command):
                    return True
                if command.flags & table.WRITE:
                    self._awaited.setdefault(key, self._position)
        return False

    def _is_out_of_room(self) -> bool:
        return self._most_memory > 0 and used_memory(self._engine.space) > self._most_memory

    def _set_maxmemory(self, limit: int) -> None:
        self._maxmemory = limit

    def _lock_more(self, keys: list[bytes]) -> bool:
        """For the keys of a script's command, which it may not have declared."""
        if self._held.keys.issuperset(keys):
            return True
        is_here = self._router.first_foreign(keys) == NO_SLOT and not self._holds.active
        is_taken = is_here and self._locks.take(self._held, KeySet(set(keys)))
        self._engine.space.has_locks = False
        return is_taken

    def _check_time(self) -> None:
        if self._runner.seconds() > _LONGEST_SCRIPT_SECONDS:
            self._cut_short()

    def _cut_short(self) -> None:
        self._is_cut_short = True
        self._runner.interrupt()


def _refuse(stream: ProxyStream, item: Slice, clients: list[int]) -> None:
    stream.tell_now([Refused(item.number, clients)])
