"""INFO as one server would give it: the nodes' figures added up, and the proxy's own."""

import re
from typing import cast

from slotwise.node.engine.interfaces import InfoSections
from slotwise.node.metrics.records import parse_record
from slotwise.node.monitoring.derived import add_derived_fields
from slotwise.node.monitoring.info import gather, render
from slotwise.node.monitoring.key_sizes import KEYS_AT_ONCE
from slotwise.node.wire.responses import decode
from slotwise.proxy.commands.fan_out import other_nodes, requests_to
from slotwise.proxy.info_reports import Report, merged, parsed
from slotwise.proxy.multistep import Steps, checked, current_map, multistep, primaries, verbatim
from slotwise.proxy.services import proxy_of
from slotwise.proxy.session import Session

OWN_FIELDS = re.compile(
    "(connected|pubsub|evicted|active)_clients|maxclients|rejected_connections|client_recent_.*"
    "|total_(connections|commands|net_input|net_output|reads|writes)_.*|.*eventloop_.*"
    "|instantaneous_(ops_per_sec|input_kbps|output_kbps)|client_.*_disconnections|tracking_.*"
    "|proxy_.*"
)
# The proxy and the nodes each count their own.
ADDED_FIELDS = re.compile("total_error_replies|cross_shard_.*|errorstat_.*")
# Only primaries are asked for these, as they may walk the keys.
_OF_PRIMARIES = {
    b"keysizes": [],
    b"all": [b"default", b"commandstats"],
    b"everything": [b"default", b"commandstats"],
}


@multistep("info")
def info(session: Session, args: list[bytes]) -> Steps[bytes]:
    # This is what an operator asks during an outage, so it does not wait for shards that are down.
    shards = primaries(session)
    reachable = [place for place in shards if place in session.pool.places]
    asked = [arg.lower() for arg in args[1:]] or [b"default"]
    of_others = [name for each in asked for name in _OF_PRIMARIES.get(each, [each])]
    requests = requests_to(session, reachable or shards, [args[0], b"server", b"keyspace", *asked])
    count = len(requests)
    requests += requests_to(session, other_nodes(session), [args[0], b"server", *of_others])
    replies = yield requests
    reports = [_report(checked(reply)) for reply in replies[:count]]
    others = [_report(reply) for reply in replies[count:] if not reply.startswith(b"-")]

    counters = proxy_of(session).counters
    counters.note(reports + others, current_map(session).members)
    sums, own = merged(reports), gather(session.engine)
    for name, totals in merged([counters.totals(sums), _to_add(own)]).items():
        sums.get(name, {}).update(totals)
    sections: InfoSections = {
        name: fields | {key: value for key, value in own[name].items() if OWN_FIELDS.fullmatch(key)}
        for name, fields in sums.items()
    }
    add_derived_fields(sections)
    sections["server"] = own["server"]
    if session.is_cluster_aware:
        sections["server"]["redis_mode"] = "cluster"
    if "replication" in sections:
        sections["replication"] = own["replication"] | _replication(reports, len(shards))
        if session.is_cluster_aware:
            sections["replication"]["role"] = "slave"
    if "cluster" in sections:
        sections["cluster"] = {
            "cluster_enabled": session.is_cluster_aware,
            "slotwise_shards": len(shards),
            "slotwise_shards_up": len(reachable),
            "slotwise_epoch": current_map(session).epoch,
        }
    if "keysizes" in sections and b"keysizes" not in asked and any(map(_lacks_sizes, reports)):
        sections["keysizes"] = {}
    return verbatim(session, render(sections, asked))


def _report(reply: bytes) -> Report:
    return parsed(cast(bytes, decode(reply)))


def _replication(reports: list[Report], shards: int) -> dict[str, object]:
    """As for WAIT, the count is of the replicas that every key has. They are not listed, since a
    client would take each for a copy of all the data."""
    fields = [report["replication"] for report in reports]
    fewest = min(int(each["connected_slaves"]) for each in fields)
    return {
        "connected_slaves": fewest if len(reports) == shards else 0,
        "master_repl_offset": sum(int(each["master_repl_offset"]) for each in fields),
    }


def _lacks_sizes(report: Report) -> bool:
    keys = sum(int(parse_record(each)["keys"]) for each in report["keyspace"].values())
    return keys > KEYS_AT_ONCE and not report["keysizes"]


def _to_add(own: InfoSections) -> Report:
    return {
        name: {key: str(value) for key, value in own[name].items() if ADDED_FIELDS.fullmatch(key)}
        for name in ("stats", "errorstats")
    }
