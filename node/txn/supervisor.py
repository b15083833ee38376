"""Runs a request directly if its keys are local and unlocked, and otherwise makes it wait for the
locks or hands it to the coordinator."""

from typing import Final, Protocol

from mypy_extensions import i64

from slotwise.node.clustering.router import NO_SLOT, Router
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import LOCAL, WHOLE, Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Supervisor
from slotwise.node.scripting.scripting import Scripting
from slotwise.node.txn.footprint import Footprint, is_keyless, is_publication
from slotwise.node.txn.uncommitted import UncommittedChanges
from slotwise.node.wire.errors import Code, Refusal

_SPANS: Final = Refusal(
    Code.SPANS, "The request reaches beyond this shard, and has changed nothing"
)

# What stands in a request's way.
_NOTHING: Final = 0
_LOCK: Final = 1
_ELSEWHERE: Final = 2


class SlowPaths(Protocol):
    """Where a request goes if it cannot simply run. `Transactions` implements it."""

    def coordinate(
        self, client: Client, command: Command, args: list[bytes], keys: list[bytes]
    ) -> None: ...

    def wait_for_locks(
        self, client: Client, command: Command, args: list[bytes], keys: list[bytes] | None
    ) -> None:
        """None stands for every key."""

    def run_for_script(self, client: Client, command: Command, args: list[bytes]) -> None:
        """For a command of a script that is being coordinated."""

    def defer_publication(self, client: Client, command: Command, args: list[bytes]) -> None: ...


class TxnSupervisor(Supervisor):
    def __init__(
        self, engine: Engine, router: Router, slow_paths: SlowPaths, scripting: Scripting
    ) -> None:
        self._engine = engine
        self._space = engine.space
        self._dispatcher = engine.dispatcher
        self._router = router
        self._slow_paths = slow_paths
        self._watches = engine.watches
        self._scripting = scripting
        self._states_by_caller = self._scripting.by_caller
        # Set while a script runs that will be undone if it meets an obstacle.
        self._is_trying = False
        self._obstacle: i64 = _NOTHING
        # What that script has touched so far.
        self._touched = Footprint()

    def run(self, client: Client, command: Command, args: list[bytes]) -> None:
        position = command.sole_key
        if 0 < position < len(args):
            key = args[position]
            # Unless the connection may use the whole cluster, the router has checked the owner.
            if not self._space.is_locked(key) and (client.reach != WHOLE or self._router.owns(key)):
                self._dispatcher.call(client, command, args)
                return
        footprint = self._footprint(client, command, args)
        obstacle = self._obstacle_to(client, footprint)
        if command.name == "exec" and self._watches_elsewhere(client):
            obstacle = _ELSEWHERE
        if obstacle == _NOTHING and command.is_script() and self._may_meet_obstacle(client):
            obstacle = self._try_script(client, command, args)
            if obstacle == _NOTHING:
                return
            footprint.keys += self._touched.keys
            footprint.is_shard_wide = self._touched.is_shard_wide
            if client.reach == WHOLE:
                obstacle = _ELSEWHERE
        if obstacle == _NOTHING:
            self._dispatcher.call(client, command, args)
        else:
            self._divert(client, command, args, footprint, obstacle)

    def run_nested(self, client: Client, command: Command, args: list[bytes]) -> None:
        caller = client.caller
        if caller is not None and self._is_trying:
            self._try_nested(client, command, args)
        elif caller is not None and caller in self._states_by_caller:
            self._slow_paths.run_for_script(client, command, args)
        else:
            self._dispatcher.call(client, command, args)

    def _footprint(self, client: Client, command: Command, args: list[bytes]) -> Footprint:
        footprint = Footprint()
        transaction = client.transaction
        if transaction is None:
            footprint.add(command, args, False)
            if client.reach == LOCAL and is_keyless(command):
                footprint.is_cluster_wide = False
        elif command.name == "exec" and not transaction.failed:
            for queued, queued_args in transaction.requests:
                footprint.add(queued, queued_args, True)
            for _, key in self._watches.watched_by(client):
                footprint.keys.append(key)
        return footprint

    def _watches_elsewhere(self, client: Client) -> bool:
        transaction = client.transaction
        if transaction is None or transaction.failed:
            return False
        return client in self._watches.elsewhere

    def _obstacle_to(self, client: Client, footprint: Footprint) -> i64:
        if self._may_leave(client) and (
            footprint.is_cluster_wide or self._router.first_foreign(footprint.keys) != NO_SLOT
        ):
            return _ELSEWHERE
        space = self._space
        if space.has_locks and (footprint.is_shard_wide or space.any_locked(footprint.keys)):
            return _LOCK
        return _NOTHING

    def _may_leave(self, client: Client) -> bool:
        return client.reach != 0 and not self._router.owns_every_slot

    def _may_meet_obstacle(self, client: Client) -> bool:
        return self._space.has_locks or self._may_leave(client)

    def _divert(
        self, client: Client, command: Command, args: list[bytes], found: Footprint, obstacle: i64
    ) -> None:
        if obstacle == _LOCK:
            keys = None if found.is_shard_wide else found.keys
            self._slow_paths.wait_for_locks(client, command, args, keys)
        elif client.reach == WHOLE:
            self._slow_paths.coordinate(client, command, args, found.keys)
        else:
            self._dispatcher.reject(client, command, _SPANS)

    def _try_script(self, client: Client, command: Command, args: list[bytes]) -> i64:
        """Run a script locally. If it meets an obstacle, roll it back and return the obstacle."""
        self._touched = Footprint()
        if self._space.all_locked:
            self._touched.is_shard_wide = True
            return _LOCK
        changes, size = UncommittedChanges(self._engine, []), client.reply.size()
        self._is_trying, self._obstacle = True, _NOTHING
        changes.open(len(self._space.registered_listeners) > 0)
        self._dispatcher.call(client, command, args)
        changes.close()
        self._is_trying = False
        if self._obstacle == _NOTHING:
            changes.commit()
            self._touched.keys.clear()
        else:
            changes.roll_back()
            client.reply.truncate(size)
        return self._obstacle

    def _try_nested(self, client: Client, command: Command, args: list[bytes]) -> None:
        position = command.sole_key
        if is_publication(command):
            self._slow_paths.defer_publication(client, command, args)
            return
        if 0 < position < len(args):
            key = args[position]
            self._touched.keys.append(key)
            if self._router.owns(key) and not self._space.is_locked(key):
                self._dispatcher.call(client, command, args)
                return
        footprint = Footprint()
        footprint.add(command, args, True)
        self._touched.keys += footprint.keys
        self._touched.is_shard_wide = footprint.is_shard_wide
        obstacle = self._obstacle_to(client, footprint)
        if obstacle == _NOTHING:
            self._dispatcher.call(client, command, args)
        else:
            self._obstacle = obstacle
            self._scripting.runner.interrupt()
