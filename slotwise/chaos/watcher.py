"""Follows who is primary, as an ideal client would: it asks every node and believes the newest."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress

import trio

from slotwise.chaos.connection import ClientConnection, NoAnswer, NotSent
from slotwise.chaos.interference import QUESTION, InterferenceWatch
from slotwise.chaos.record import Record, Role, RoleChange
from slotwise.local.process import Process
from slotwise.local.testbed import Testbed
from slotwise.local.view import View, slot_of

_POLL_SECONDS = 0.2
_INTERFERENCE_SECONDS = 0.5


class TopologyWatcher:
    def __init__(
        self,
        cluster: Testbed,
        record: Record,
        interference: InterferenceWatch,
        tasks: trio.Nursery,
        changed: Callable[[], None],
    ) -> None:
        self.view = cluster.view()
        self._cluster = cluster
        self._record = record
        self._interference = interference
        self._tasks = tasks
        self._changed = changed
        self._roles: dict[Process, Role] = {}
        self._refreshes: defaultdict[Process, trio.Event] = defaultdict(trio.Event)
        self._note_roles()
        tasks.start_soon(self._follow_nodes)

    def is_primary(self, node: Process) -> bool:
        return self._roles.get(node) == "primary"

    def shard(self, key: bytes) -> list[Process]:
        """The key's primary, then its replicas. Empty if it has none."""
        return self._cluster.shard_in(self.view, slot_of(key))

    def refresh(self, key: bytes) -> None:
        """Ask the key's shard now. A replica knows first that it has been promoted."""
        for node in self.shard(key):
            self._refreshes[node].set()

    async def _follow_nodes(self) -> None:
        """A scenario may add some."""
        followed: set[Process] = set()
        while True:
            for node in set(self._cluster.nodes) - followed:
                followed.add(node)
                self._tasks.start_soon(self._poll, node)
                self._tasks.start_soon(self._poll_for_interference, node)
            await trio.sleep(_POLL_SECONDS)

    async def _poll_for_interference(self, node: Process) -> None:
        with closing(ClientConnection(self._cluster, node, is_local=True)) as connection:
            while True:
                await trio.sleep(_INTERFERENCE_SECONDS)
                with suppress(NotSent, NoAnswer):
                    [info] = await connection.ask(QUESTION.encode().split())
                    if isinstance(info, bytes):
                        self._interference.see(node, info)

    async def _poll(self, node: Process) -> None:
        latest: list[object] = []
        with closing(ClientConnection(self._cluster, node)) as connection:
            while True:
                with trio.move_on_after(_POLL_SECONDS):
                    await self._refreshes[node].wait()
                del self._refreshes[node]
                try:
                    replies = await connection.ask([b"CLUSTER", b"INFO"], [b"CLUSTER", b"NODES"])
                except (NotSent, NoAnswer):
                    continue
                match replies:
                    case [bytes(info), bytes(nodes)] if replies != latest:
                        self._consider(View(info, nodes))
                latest = replies

    def _consider(self, view: View) -> None:
        if view.recency > self.view.recency:
            self.view = view
            self._note_roles()
            self._changed()

    def _note_roles(self) -> None:
        roles: dict[Process, Role] = dict.fromkeys(self._roles, "removed")
        for entry in self.view.entries:
            if node := self._cluster.node(entry):
                roles[node] = "primary" if entry.slots else "replica" if entry.follows else "spare"
        for node, role in roles.items():
            if self._roles.get(node) != role:
                self._record.roles.append(RoleChange(node.name, role, self._record.now()))
        self._roles = roles
