"""Lets a proxy find out whether what it read on several shards was all true at one instant."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.cluster.slots import SLOT_COUNT, key_slot
from slotwise.node.clustering.topology import Topology
from slotwise.node.commands.arguments import as_int
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.seams import Part
from slotwise.node.store.database import Database
from slotwise.node.store.events import KeyListener
from slotwise.node.store.table import KeyTable
from slotwise.node.wire.errors import CommandError

family: Final = Family("connection")
family.container("proxy", summary="Requests that a proxy makes for its clients.")

TRAITS: Final = "noscript no_multi no_auth loading stale fast allow_busy skip_monitor"
NOT_A_PROXY: Final = "NOPERM Only a proxy that has proved the cluster's secret may send this"
_IDLE_TICKS: Final = 20


class _Changes(KeyListener):
    def __init__(self, first: i64) -> None:
        self.mark = first
        # Marks below this one vouch for nothing.
        self.floor = first
        # For each slot, the mark at its latest change.
        self.by_slot = vec[i64]([0] * SLOT_COUNT)

    def before_change(self, db: Database, key: bytes) -> None:
        self.mark += 1
        self.by_slot[key_slot(key)] = self.mark

    def table_replaced(self, db: Database, old: KeyTable) -> None:
        self.void(None)

    def void(self, cause: object) -> None:
        self.mark += 1
        self.floor = self.mark


class Marks(Part):
    """It listens to changes only while marks are being asked for."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        # A random start keeps one node's marks from passing for another's.
        self.changes = _Changes(engine.space.random.randrange(2**30) << 30)
        self._ticks_left: i64 = 0
        engine.part(Topology).listeners.append(self.changes.void)

    def take(self) -> i64:
        if self._ticks_left == 0:
            self.engine.space.listen(self.changes)
        self._ticks_left = _IDLE_TICKS
        return self.changes.mark

    def tick(self) -> None:
        if self._ticks_left > 0:
            self._ticks_left -= 1
            if self._ticks_left == 0:
                self.engine.space.stop_listening(self.changes)
                self.changes.void(None)


def require_attached(client: Client) -> None:
    """Only a connection that has proved the cluster's secret can attach."""
    if not client.proxied:
        raise CommandError(NOT_A_PROXY)


@family.command(
    "proxy|mark", 2, f"{TRAITS} nondeterministic_output", summary="Name the present instant."
)
def mark(client: Client, args: list[bytes]) -> None:
    require_attached(client)
    client.reply.integer(client.engine.part(Marks).take())


@family.command(
    "proxy|unchanged mark slots",
    4,
    f"{TRAITS} nondeterministic_output",
    summary="Say whether these slots, two bytes each, have stayed as they were at the mark.",
)
def unchanged(client: Client, args: list[bytes]) -> None:
    require_attached(client)
    changes, slots = client.engine.part(Marks).changes, args[3]
    since: i64 = as_int(args[2])
    # A flush that is not yet committed here has told no listener, and may show elsewhere.
    holds = changes.floor <= since <= changes.mark and not client.engine.space.all_locked
    for index in range(1, len(slots), 2):
        if changes.by_slot[(slots[index - 1] << 8 | slots[index]) % SLOT_COUNT] > since:
            holds = False
    # Only a primary that is still current may say so.
    client.saw_data = True
    client.reply.flag(holds)
