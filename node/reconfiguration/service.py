"""Applies and changes the cluster's users and settings, which are one value in the map.

A new cluster, or one from a release that kept users by shard, has no users in its map. Each
primary reports its own, and the leader then proposes their intersection. After that, a command
goes through these states:

    WAITING     for a leader, the first users, or this node's earlier change. It then runs again.
    PROPOSED    as a compare-and-set on the version. If another change wins, it runs again.
    CONFIRMING  with each member that is up, that it has applied and saved the version.

Invariants:

- A node applies each map's value before anything else acts on that map.
- A change is made from the version that it replaces, so none is lost or made twice.
- A restarted node delays commands for up to two node timeouts, as its saved users may be stale.
"""

import logging
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Final

import msgspec
from msgspec.structs import replace

from slotwise.cluster.config import ClusterConfig, SettingEntry
from slotwise.cluster.config_changes import Reconfigure, ReportUsers, unreported_shards
from slotwise.cluster.map import ClusterMap, Shard
from slotwise.node.access.entries import REMOVED, agreed_users, with_configured, with_users
from slotwise.node.access.keyring import Keyring
from slotwise.node.access.updates import LocalUpdates, Update
from slotwise.node.access.users import Access
from slotwise.node.clients.drain import disconnect
from slotwise.node.clustering.channel import Network
from slotwise.node.clustering.settings import MADE_UP_SECRET_FILE
from slotwise.node.config.overlay import Overlay
from slotwise.node.engine.client import Client
from slotwise.node.engine.interfaces import Wait
from slotwise.node.reconfiguration.confirmation import Confirmations
from slotwise.node.replication.context import ShardContext
from slotwise.node.replication.role import RoleListener
from slotwise.node.storage.barrier import Barrier, needs_known_users
from slotwise.node.system.disk import replace_file
from slotwise.node.wire.errors import CommandError

log: Final = logging.getLogger(__name__)

# A whole map must fit in one frame of the bus.
_MOST_BYTES: Final = 4 * 2**20
# In node timeouts.
_COMMAND_TIMEOUTS: Final = 5
_START_TIMEOUTS: Final = 2
_REVIEWS_PER_TIMEOUT: Final = 10

_TOO_LARGE: Final = f"ERR Users and settings may take {_MOST_BYTES >> 20} MB at most"
_IN_MULTI: Final = "ERR A change to the cluster's users or settings cannot be part of a transaction"
_UNCONFIRMED: Final = "ERR The voters did not confirm. This change may or may not take effect."


class _PendingChange(Wait):
    def __init__(
        self, client: Client, args: list[bytes], done: Callable[[], None], deadline: float
    ) -> None:
        super().__init__(False)
        self.client = client
        self.args = args
        self.done = done
        self.deadline = deadline
        # Whether its connection is to end after the reply.
        self.is_logged_out = False

    @property
    def is_waiting(self) -> bool:
        return self.client.wait is self


class ConfigService(RoleListener):
    def __init__(
        self,
        context: ShardContext,
        network: Network,
        access: Access,
        keyring: Keyring,
        overlay: Overlay,
        random: Random,
    ) -> None:
        self._engine = engine = context.engine
        self._control = control = context.control
        self._scheduler = scheduler = context.scheduler
        self._disk = context.storage.directory.disk
        self._random = random
        self._timeout = context.timeout
        self._access = access
        self._keyring = keyring
        self._topology = context.topology
        self._overlay = overlay
        self._confirmations = Confirmations(control, scheduler, network, self._timeout)
        self._until_current = Barrier(engine, needs_known_users)
        self._config = ClusterConfig()
        self._led_shard = ""
        self._is_reporting = False
        self._proposed: ClusterConfig | None = None
        # The command that `_proposed` is for, if any.
        self._proposer: _PendingChange | None = None
        self._waiting: list[_PendingChange] = []
        self._repeated: _PendingChange | None = None
        self._topology.early_listeners.append(self._follow)
        if (saved := self._topology.last_known) is not None:
            self._keyring.is_stale = True
            self._access.mark_stale()
            self._until_current.delay()
            scheduler.after(_START_TIMEOUTS * self._timeout, self._settle)
            self._follow(saved)

    def started_leading(self, shard: Shard) -> None:
        self._led_shard = shard.id
        self._review_soon()

    def stopped_leading(self) -> None:
        self._led_shard = ""

    def _follow(self, cluster: ClusterMap | None) -> None:
        config = cluster.config if cluster else ClusterConfig()
        old, self._config = self._config, config
        if config.secret != old.secret:
            self._keep_secret(config.secret)
        if config.version != old.version:
            self._access.adopt(config, _log_out)
            self._overlay.apply(config.node_settings)
        if cluster is None:
            # A node that is reset forgets its proposals.
            self._proposed, self._is_reporting = None, False
        if cluster is None or self._control.is_current:
            self._keyring.is_stale = False
            self._settle()
        self._review_soon()

    def _settle(self) -> None:
        self._access.mark_current()
        self._until_current.lift()

    def _keep_secret(self, secret: bytes) -> None:
        self._keyring.generated_secret = secret
        if secret and not self._keyring.configured:
            try:
                replace_file(self._disk, MADE_UP_SECRET_FILE, secret + b"\n")
            except OSError as error:
                log.warning("Cannot write %s: %s", MADE_UP_SECRET_FILE, error.strerror)

    def _review_soon(self) -> None:
        self._scheduler.after(0, self._review)

    def _review(self) -> None:
        cluster = self._topology.map
        if cluster is not None and not cluster.config.users:
            self._agree(cluster)
        elif cluster is not None and self._proposed is None:
            self._publish_edits()
        self._review_commands()
        # Poll, as some events, such as a new leader, bring no new map.
        if self._waiting or self._proposer or (cluster and not cluster.config.users):
            self._scheduler.after(self._timeout / _REVIEWS_PER_TIMEOUT, self._review)

    def _agree(self, cluster: ClusterMap) -> None:
        unreported = [shard.id for shard in unreported_shards(cluster)]
        if self._led_shard in unreported and not self._is_reporting:
            self._is_reporting = True
            self._control.propose(
                ReportUsers(self._led_shard, self._access.as_entries()), self._reported
            )
        is_leader = self._control.leader == self._topology.my_id
        if is_leader and self._config.reports and not unreported and self._proposed is None:
            now = self._now()
            users, disputed = agreed_users(list(self._config.reports.values()), now)
            if disputed:
                log.warning(
                    "The shards differ about these users, who keep only the rights that all gave"
                    " them, and are off if one lacked them: %s",
                    ", ".join(map(ascii, disputed)),
                )
            secret = self._random.randbytes(32).hex().encode()
            self._propose(self._next(self._config, users=users, absent_since=now, secret=secret))

    def _reported(self, cluster: ClusterMap) -> None:
        self._is_reporting = False

    def _publish_edits(self) -> None:
        if edits := self._access.newer_edits():
            users = {name: self._access.configured.get(name) for name in edits}
            log.info("The configuration has changed these users: %s", ", ".join(map(ascii, edits)))
            ids = {name: edit.id for name, edit in edits.items()}
            configured = {name: edit.digest or REMOVED for name, edit in edits.items()}
            self._propose(self._updated(Update(users, ids, configured)))

    def submit(
        self, client: Client, args: list[bytes], update: Update, done: Callable[[], None]
    ) -> None:
        if self._control.is_unclustered:
            LocalUpdates(self._access, self._overlay).submit(client, args, update, done)
            return
        if not client.may_block:
            raise CommandError(_IN_MULTI)
        repeated, deadline = (
            self._repeated,
            self._scheduler.now() + _COMMAND_TIMEOUTS * self._timeout,
        )
        if repeated is not None and repeated.args is args:
            deadline = repeated.deadline
        command = _PendingChange(client, args, done, deadline)
        if self._obstacle():
            self._waiting.append(command)
        else:
            config = self._updated(update)
            if len(msgspec.msgpack.encode(config)) > _MOST_BYTES:
                raise CommandError(_TOO_LARGE)
            self._proposer = command
            self._propose(config)
        client.postponed = args
        self._engine.park(client, command)
        self._review_soon()

    def _obstacle(self) -> str:
        """Why no change can be proposed now; else ""."""
        cluster = self._topology.map
        if cluster is None:
            return "this node is outside the cluster"
        if self._control.leader is None:
            return "a majority of the voters is out of reach"
        if not cluster.config.users:
            late = ", ".join(shard.id[:8] for shard in unreported_shards(cluster))
            return f"shard {late} has yet to report its users" if late else "the cluster is forming"
        if self._proposed is not None or self._access.newer_edits():
            return "an earlier change is not yet decided"
        return ""

    def _review_commands(self) -> None:
        now = self._scheduler.now()
        if (command := self._proposer) and now > command.deadline:
            self._proposer = None
            self._fail(command, _UNCONFIRMED)
        waiting, self._waiting = self._waiting, []
        for command in waiting:
            if not command.is_waiting:
                continue
            if command.is_logged_out:
                disconnect(command.client)
            elif not (obstacle := self._obstacle()):
                self._repeated = command
                self._engine.serve_now(command.client)
                self._repeated = None
            elif now > command.deadline:
                self._fail(command, f"CLUSTERDOWN Nothing was changed, as {obstacle}")
            else:
                self._waiting.append(command)

    def _updated(self, update: Update) -> ClusterConfig:
        config, now = self._config, self._now()
        when = self._access.after_edits(now)
        config = with_users(config, update.users, update.edits, when)
        return self._next(
            with_configured(config, update.configured, when),
            node_settings=_with_settings(config.node_settings, update.node_settings, now),
            proxy_settings=_with_settings(config.proxy_settings, update.proxy_settings, now),
        )

    def _next(self, config: ClusterConfig, **fields: object) -> ClusterConfig:
        return replace(config.next_version(self._random.getrandbits(62), self._now()), **fields)

    def _propose(self, config: ClusterConfig) -> None:
        self._proposed = config
        self._control.propose(Reconfigure(config), partial(self._decided, config))

    def _decided(self, proposed: ClusterConfig, cluster: ClusterMap) -> None:
        command, self._proposer, self._proposed = self._proposer, None, None
        self._review_soon()
        if command is None:
            return
        has_applied = cluster.config.has_applied(proposed)
        if has_applied:
            finish = partial(self._finish, command, command.done)
            self._confirmations.ask_all(cluster, proposed.version, finish)
        elif has_applied is None:
            self._fail(command, _UNCONFIRMED)
        else:
            self._waiting.insert(0, command)

    def _fail(self, command: _PendingChange, message: str) -> None:
        self._finish(command, partial(self._engine.dispatcher.reply_error, command.client, message))

    def _finish(self, command: _PendingChange, reply: Callable[[], None]) -> None:
        client = command.client
        size = client.reply.size()
        reply()
        if not command.is_waiting:
            return
        if client.muted:
            client.reply.truncate(size)
            client.muted -= client.muted > 0
        client.postponed = None
        if client.last_command is not None:
            self._engine.dispatcher.stats.of(client.last_command).calls += 1
        self._engine.resume(client)
        if command.is_logged_out:
            client.close_after_reply()

    def _now(self) -> int:
        return int(self._engine.clock.wall() * 1000)


def _log_out(client: Client) -> None:
    if isinstance(client.wait, _PendingChange):
        client.wait.is_logged_out = True
    else:
        disconnect(client)


def _with_settings(
    old: dict[str, SettingEntry], changes: dict[str, SettingEntry], now: int
) -> dict[str, SettingEntry]:
    entries = dict(old)
    for name, entry in changes.items():
        # Always a later time, so that the same value counts as a change again.
        earliest = entries.pop(name).changed_at + 1 if name in entries else 0
        entries[name] = replace(entry, changed_at=max(now, earliest))
    return entries
