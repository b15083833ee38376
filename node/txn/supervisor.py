"""Runs a request directly if its keys are local and unlocked, and otherwise makes it wait for the
locks or hands it to the coordinator."""

from typing import Final, Protocol

from mypy_extensions import i64

from slotwise.node.clustering.router import NO_SLOT, Router
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import LOCAL, WHOLE, Client
from slotwise.node.engine.engine import Engine
from slotwise.node.pubsub.broker import Broker
from slotwise.node.scripting.scripting import Scripting
from slotwise.node.txn.footprint import Footprint, is_keyless
from slotwise.node.txn.trials import BACKLOG, ELSEWHERE, LOCK, NOTHING, TrialSupervisor
from slotwise.node.wire.errors import Code, Refusal

_SPANS: Final = Refusal(
    Code.SPANS, "The request reaches beyond this shard, and has changed nothing"
)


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


class TxnSupervisor(TrialSupervisor):
    def __init__(
        self,
        engine: Engine,
        router: Router,
        slow_paths: SlowPaths,
        scripting: Scripting,
        broker: Broker,
    ) -> None:
        super().__init__(engine, scripting, broker)
        self._router = router
        self._slow_paths = slow_paths
        self._watches = engine.watches
        self._states_by_caller = self._scripting.by_caller
        # What the script on trial has touched so far.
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
            obstacle = ELSEWHERE
        if obstacle == NOTHING and command.is_script() and self._may_meet_obstacle(client):
            self._touched = Footprint()
            self._touched.is_shard_wide = is_locked = self._space.all_locked
            obstacle = i64(LOCK) if is_locked else self._try_script(client, command, args)
            if obstacle in (NOTHING, BACKLOG):
                self._touched.keys.clear()
                return
            footprint.keys += self._touched.keys
            footprint.is_shard_wide = self._touched.is_shard_wide
            if client.reach == WHOLE:
                obstacle = ELSEWHERE
        if obstacle == NOTHING:
            self._dispatcher.call(client, command, args)
        else:
            self._divert(client, command, args, footprint, obstacle)

    def run_nested(self, client: Client, command: Command, args: list[bytes]) -> None:
        caller = client.caller
        if caller is not None and not self._is_trying and caller in self._states_by_caller:
            self._slow_paths.run_for_script(client, command, args)
        else:
            super().run_nested(client, command, args)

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
            return ELSEWHERE
        space = self._space
        if space.has_locks and (footprint.is_shard_wide or space.any_locked(footprint.keys)):
            return LOCK
        return NOTHING

    def _may_leave(self, client: Client) -> bool:
        return client.reach != 0 and not self._router.owns_every_slot

    def _may_meet_obstacle(self, client: Client) -> bool:
        may_wait = self._dispatcher.expects_backlog and client.may_block
        return self._space.has_locks or may_wait or self._may_leave(client)

    def _divert(
        self, client: Client, command: Command, args: list[bytes], found: Footprint, obstacle: i64
    ) -> None:
        if obstacle == LOCK:
            keys = None if found.is_shard_wide else found.keys
            self._slow_paths.wait_for_locks(client, command, args, keys)
        elif client.reach == WHOLE:
            self._slow_paths.coordinate(client, command, args, found.keys)
        else:
            self._dispatcher.reject(client, command, _SPANS)

    def _obstacle_to_nested(self, client: Client, command: Command, args: list[bytes]) -> i64:
        position = command.sole_key
        if 0 < position < len(args):
            key = args[position]
            self._touched.keys.append(key)
            if self._router.owns(key) and not self._space.is_locked(key):
                return super()._obstacle_to_nested(client, command, args)
        footprint = Footprint()
        footprint.add(command, args, True)
        self._touched.keys += footprint.keys
        self._touched.is_shard_wide = footprint.is_shard_wide
        obstacle = self._obstacle_to(client, footprint)
        if obstacle != NOTHING:
            return obstacle
        return super()._obstacle_to_nested(client, command, args)
