"""Turns the nodes' answers into a report that says what is wrong."""

from collections.abc import Iterator

from slotwise.cluster.map import ClusterMap, Member, Shard
from slotwise.cluster.slots import SLOT_COUNT
from slotwise.node.metrics.records import parse_record
from slotwise.node.wire.link import join_address
from slotwise.status import report
from slotwise.status.report import Health, Node, Role, State, StatusReport
from slotwise.status.survey import ServerAnswers

_VOTERS_FOR_FAILOVER = 3
_NEARLY_FULL = 0.95


def diagnose(readings: list[ServerAnswers]) -> StatusReport:
    """The first reading is that of the address that the user gave."""
    entry = readings[0]
    mapped = [(each.cluster, each) for each in readings if each.cluster and not each.error]
    # An address that a node has left may by now be another cluster's.
    ours = [pair for pair in mapped if pair[0].cluster_id == mapped[0][0].cluster_id]
    if ours:
        cluster, source = max(ours, key=lambda pair: pair[0].epoch)
        return _Diagnosis(cluster, source, readings).report()
    if entry.facts and not entry.node_id:
        return _standalone(entry)
    problems = [_unanswered(each) for each in readings if each.error]
    if len(readings) == 1 and "timed out" in entry.error:
        problems.append("A proxy is silent too while it reaches no node. Try a node's address.")
    problems += dict.fromkeys(
        f"Node {each.node_id[:8]} is in no cluster yet. Its log says what it waits for."
        for each in readings
        if each.node_id and not each.error
    )
    return StatusReport("down", problems)


class _Diagnosis:
    def __init__(
        self, cluster: ClusterMap, source: ServerAnswers, readings: list[ServerAnswers]
    ) -> None:
        self._cluster = cluster
        self._entry = readings[0]
        self._errors = {each.place: each.error for each in readings}
        self._readings = {each.node_id: each for each in readings if not each.error}
        self._places = {
            node: source.addresses.get(node, (member.address().host, member.address().port))
            for node, member in cluster.members.items()
        }
        self._has_names = len({member.name for member in cluster.members.values()}) > 1
        self._nodes = {node: self._describe(member) for node, member in cluster.members.items()}

    def report(self) -> StatusReport:
        cluster, nodes = self._cluster, self._nodes
        outages = list(self._outages())
        problems = [*outages, *self._problems()]
        health: Health = "down" if outages else "degraded" if problems else "healthy"
        shards = [
            report.ShardStatus(
                number, shard.id, shard.term, list(shard.slots), [nodes[n] for n in shard.nodes]
            )
            for number, shard in enumerate(cluster.shards, 1)
        ]
        spares = [node for node in nodes.values() if node.role == "spare"]
        numbers = {shard.id: shard.number for shard in shards}
        moves = [
            report.MoveStatus(numbers[move.source], numbers[move.target], list(move.slots))
            for move in cluster.moves
        ]
        warnings = list(self._warnings())
        return StatusReport(health, problems, warnings, cluster.epoch, shards, spares, moves)

    def _facts(self, node: str) -> dict[str, str]:
        return self._readings[node].facts if node in self._readings else {}

    def _describe(self, member: Member) -> Node:
        shard, facts = self._cluster.shard_of_node(member.id), self._facts(member.id)
        role: Role = "primary" if shard and shard.primary == member.id else "replica"
        node = Node(
            member.id,
            join_address(*self._places[member.id]),
            role if shard else "spare",
            _state(member, shard, facts),
            is_voter=member.id in self._cluster.voters,
            is_in_sync=shard is not None and member.id in shard.in_sync,
            lag_bytes=_lag(member, self._facts(shard.primary)) if shard else None,
            name=member.name if self._has_names else "",
        )
        return _with_figures(node, facts)

    def _outages(self) -> Iterator[str]:
        if missing := SLOT_COUNT - sum(shard.slot_count for shard in self._cluster.shards):
            yield f"{missing:,} slots belong to no shard."
        yield from self._shards_down(with_slots=True)

    def _shards_down(self, with_slots: bool) -> Iterator[str]:
        for number, shard in enumerate(self._cluster.shards, 1):
            if bool(shard.slots) == with_slots and self._nodes[shard.primary].state != "serving":
                yield f"Shard {number} is down: {self._why_down(shard)}."

    def _why_down(self, shard: Shard) -> str:
        primary = self._nodes[shard.primary]
        if primary.state == "loading":
            return f"its primary {primary.label} is loading its data"
        verb = "has failed" if primary.state == "failed" else "does not answer"
        heirs = [node for node in shard.replicas if node in shard.in_sync and self._facts(node)]
        return f"its primary {primary.label} {verb}" + (
            "" if heirs else ", and no in-sync replica can take over"
        )

    def _problems(self) -> Iterator[str]:
        if self._entry.error and self._entry.place not in self._places.values():
            yield _unanswered(self._entry)
        if not any(each.facts.get("cluster_leader") for each in self._readings.values()):
            voters = self._cluster.voters
            answering = sum(node in self._readings for node in voters)
            yield (
                f"The map has no leader, so nothing can fail over. "
                f"Voters that answer: {answering} of {len(voters)}."
            )
        yield from self._shards_down(with_slots=False)
        for node in self._nodes.values():
            yield from self._node_problems(node)
        for number, shard in enumerate(self._cluster.shards, 1):
            copies = [self._nodes[node].state for node in shard.in_sync]
            if shard.replicas and "serving" in copies and "in sync" not in copies:
                yield f"Shard {number} is down to one live copy, and cannot fail over."

    def _node_problems(self, node: Node) -> Iterator[str]:
        name = f"{node.role.capitalize()} {node.label}"
        if node.state == "no answer":
            reason = self._errors.get(self._places[node.id]) or "another node has its address"
            yield f"{name} is not marked failed, but gives no answer here ({reason.rstrip('.')})."
        elif node.state == "failed" and node.role != "primary":
            yield f"{name} has failed."
        elif node.state in ("loading", "catching up") and node.role != "primary":
            yield f"{name} is {node.state}."
        yield from _own_problems(name, self._facts(node.id))

    def _warnings(self) -> Iterator[str]:
        if (voters := len(self._cluster.voters)) < _VOTERS_FOR_FAILOVER:
            yield f"Automatic failover needs three voters, and this cluster has {voters}."
        shards = enumerate(self._cluster.shards, 1)
        if lone := [f"shard {number}" for number, shard in shards if not shard.replicas]:
            yield f"No replica, and so one copy of the data: {', '.join(lone)}."
        yield from self._differing_settings()

    def _differing_settings(self) -> Iterator[str]:
        holders: dict[str, dict[str, list[str]]] = {}
        for node in self._nodes.values():
            settings = self._readings[node.id].settings if node.id in self._readings else {}
            for name, value in settings.items():
                holders.setdefault(name, {}).setdefault(value, []).append(node.label)
        for name, values in sorted(holders.items()):
            if len(values) > 1:
                *rare, (usual, _) = sorted(values.items(), key=lambda pair: len(pair[1]))
                others = "; ".join(f"{value!a} on {', '.join(nodes)}" for value, nodes in rare)
                yield f"The nodes differ in {name}: {others}; {usual!a} on the rest."


def _unanswered(reading: ServerAnswers) -> str:
    return f"Cannot ask {join_address(*reading.place)}: {reading.error.rstrip('.')}."


def _standalone(reading: ServerAnswers) -> StatusReport:
    address = join_address(*reading.place)
    is_loading = reading.facts.get("loading") == "1"
    node = Node("", address, "standalone", "loading" if is_loading else "serving")
    problems = list(_own_problems(f"Node {address}", reading.facts))
    health: Health = "down" if is_loading else "degraded" if problems else "healthy"
    problems += [f"Node {address} is loading its data."] * is_loading
    return StatusReport(health, problems, other_nodes=[_with_figures(node, reading.facts)])


def _state(member: Member, shard: Shard | None, facts: dict[str, str]) -> State:
    if facts.get("loading") == "1":
        return "loading"
    if member.failed:
        return "failed"
    if not facts:
        return "no answer"
    if shard is None:
        return "idle"
    if shard.primary == member.id:
        return "serving"
    is_following = member.id in shard.in_sync and facts.get("master_link_status") == "up"
    return "in sync" if is_following else "catching up"


def _own_problems(name: str, facts: dict[str, str]) -> Iterator[str]:
    if facts.get("aof_last_write_status") == "err":
        yield f"{name} cannot write its log. Its disk may be full."
    if facts.get("aof_last_bgrewrite_status") == "err":
        yield f"{name} could not compact its log."
    limit = int(facts.get("maxmemory", 0))
    is_strict = facts.get("maxmemory_policy") == "noeviction" and facts.get("role") == "master"
    if is_strict and 0 < limit * _NEARLY_FULL <= int(facts["used_memory"]):
        share = int(facts["used_memory"]) / limit
        yield f"{name} uses {share:.0%} of maxmemory, beyond which it refuses writes."


def _with_figures(node: Node, facts: dict[str, str]) -> Node:
    if facts:
        node.keys = sum(int(record["keys"]) for record in _records(facts, "db"))
        node.memory_bytes = int(facts["used_memory"])
        node.commands_per_second = int(facts["instantaneous_ops_per_sec"])
    return node


def _lag(replica: Member, primary: dict[str, str]) -> int | None:
    """Both offsets are the primary's, so that they are of one instant."""
    for record in _records(primary, "slave"):
        if f"{record['ip']}:{record['port']}" == str(replica.address()):
            return max(0, int(primary["master_repl_offset"]) - int(record["offset"]))
    return None


def _records(facts: dict[str, str], prefix: str) -> Iterator[dict[str, str]]:
    for name, value in facts.items():
        if name.startswith(prefix) and name.removeprefix(prefix).isdigit():
            yield parse_record(value)
