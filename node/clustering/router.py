"""Decides, for every request, whether this node serves it or where its client should go."""

from typing import Final

from mypy_extensions import i64

from slotwise.cluster.map import DEFAULT_LISTENER, NO_SHARD, ClusterMap
from slotwise.cluster.slots import SLOT_COUNT, key_slot
from slotwise.node.commands import table
from slotwise.node.commands.table import Command
from slotwise.node.engine.client import WHOLE, Client
from slotwise.node.engine.interfaces import Guard
from slotwise.node.wire.errors import Code, CommandError, Refusal

NO_SLOT: Final = -1
MANY_SLOTS: Final = -2

CROSSSLOT: Final = Refusal(Code.CROSSSLOT, "Keys in request don't hash to the same slot")
_UNSERVED: Final = Refusal(Code.CLUSTERDOWN, "Hash slot not served")
_DOWN: Final = Refusal(Code.CLUSTERDOWN, "The cluster is down")
_READONLY: Final = Refusal(Code.READONLY, "You can't write against a read only replica.")


class Router(Guard):
    def __init__(self, listener_names: dict[int, str]) -> None:
        # Set by replication while this node is in sync, so that it may serve reads as a replica.
        self.has_copy = False
        # Set while this node has neither seeds nor a cluster.
        self.is_unclustered = False
        self._listener_names = listener_names
        self._map: ClusterMap | None = None
        self._my_shard: i64 = NO_SHARD
        self._is_primary = False
        self.owns_every_slot = False
        # For each slot, 1 if this node is its primary.
        self._owned = bytes(SLOT_COUNT)

    def follow(self, cluster: ClusterMap | None, node_id: str) -> None:
        """Route by this map; with None, serve no key."""
        shard = None if cluster is None else cluster.shard_of_node(node_id)
        owned = bytearray(SLOT_COUNT)
        self._map, self._my_shard, self._is_primary = cluster, NO_SHARD, False
        if cluster is not None and shard is not None:
            self._my_shard = cluster.shards.index(shard)
            self._is_primary = shard.primary == node_id
            for first, last in shard.slots if self._is_primary else ():
                owned[first : last + 1] = b"\1" * (last + 1 - first)
        self._owned = bytes(owned)
        self.owns_every_slot = 0 not in owned

    def owns(self, key: bytes) -> bool:
        return self._owned[key_slot(key)] == 1

    def first_foreign(self, keys: list[bytes]) -> i64:
        """The slot of the first key that this node does not own, or NO_SLOT."""
        for key in keys:
            slot = key_slot(key)
            if self._owned[slot] == 0:
                return slot
        return NO_SLOT

    def listener_of(self, client: Client) -> str:
        port = client.outlet.local.rpartition(":")[2]
        return self._listener_names.get(int(port or "0"), DEFAULT_LISTENER)

    def check(self, client: Client, command: Command, args: list[bytes]) -> None:
        position = command.sole_key
        if 0 < position < len(args) and self._owned[key_slot(args[position])] == 1:
            return
        if client.reach and self._may_reach(client, command, args):
            return
        if client.proxied and not self._is_primary and command.flags & table.LOGGED:
            raise _DOWN.again()
        slot = NO_SLOT
        for each, its_args in client.requests_of(command, args):
            slot = slot_of(each, its_args, slot)
        if slot == MANY_SLOTS and client.reach:
            slot = self.first_foreign(command.keys(args))
        refusal = self.refusal(client, slot, command.flags, command.group == "pubsub")
        if refusal is not None:
            raise refusal.again()

    def _may_reach(self, client: Client, command: Command, args: list[bytes]) -> bool:
        """Whether to leave the request to the supervisor, wherever its keys are."""
        if not self._is_primary or client.wait is not None:
            return False
        if command.group == "pubsub":
            return client.reach == WHOLE and command.flags & table.MAY_REPLICATE != 0
        return client.reach == WHOLE or command.sole_key == 0

    def check_nested(self, client: Client, command: Command, args: list[bytes]) -> None:
        caller = client.caller
        if caller is None or caller.reach:
            return  # EXEC was checked as a whole; the supervisor checks a proxy's script.
        slot = slot_of(command, args, NO_SLOT)
        refusal = self.refusal(caller, slot, command.flags, command.group == "pubsub")
        if refusal is None:
            return
        if slot == MANY_SLOTS:
            raise CommandError(
                f"ERR Command '{command.name}' in script attempted to access keys "
                "that don't hash to the same slot"
            )
        if command.flags & table.WRITE and self._my_shard != NO_SHARD and not self._is_primary:
            raise _READONLY.again()
        raise CommandError("ERR Script attempted to access a non local key in a cluster node")

    def refusal(self, client: Client, slot: i64, flags: i64, is_channel: bool) -> Refusal | None:
        """The error for a request with these flags in this slot; None if it is served here."""
        cluster = self._map
        if slot == MANY_SLOTS:
            return CROSSSLOT
        if slot == NO_SLOT:
            if self._is_primary or self.is_unclustered:
                return None
            if not flags & table.WRITE:
                # A proxy asks only primaries for data, so its map must be out of date.
                return _DOWN if client.proxied and flags & table.READONLY else None
            return _DOWN if self._my_shard == NO_SHARD else _READONLY
        if self._owned[slot] == 1:
            return None
        index: i64 = NO_SHARD if cluster is None else cluster.slot_table[slot]
        if cluster is None or index == NO_SHARD:
            return _UNSERVED
        may_read = client.reads_from_replica and self.has_copy and not flags & table.WRITE
        if index == self._my_shard and (may_read or is_channel):
            return None
        shard = cluster.shards[index]
        if not cluster.is_up(shard):
            return _DOWN
        return Refusal(
            Code.MOVED, f"{slot} {cluster.members[shard.primary].address(self.listener_of(client))}"
        )


def slot_of(command: Command, args: list[bytes], slot: i64) -> i64:
    """The one slot of this command's keys and of earlier ones in `slot`; or none, or many."""
    if len(command.key_specs) == 0:
        return slot
    for position in command.key_positions(args):
        found = key_slot(args[position])
        if slot != NO_SLOT and found != slot:
            return MANY_SLOTS
        slot = found
    return slot
