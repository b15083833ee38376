"""The subcommands of CLIENT for client-side caching."""

from itertools import pairwise

from slotwise.node.commands.arguments import as_int, syntax_error
from slotwise.node.commands.routing import ViaProxy
from slotwise.node.engine.client import Client
from slotwise.node.handlers.context import common_of
from slotwise.node.handlers.server.client import OWN, as_switch, family
from slotwise.node.pubsub.tracking import Tracker
from slotwise.node.wire.errors import CommandError, text

_SWITCHES = {b"bcast": "broadcast", b"optin": "opt_in", b"optout": "opt_out", b"noloop": "no_loop"}
_SWITCH_FIRST = (
    "before disabling tracking for this client, and then re-enabling it with a different mode."
)


@family.command(
    "client|tracking <ON | OFF> [REDIRECT client-id] [PREFIX prefix] ... [BCAST] [OPTIN] [OPTOUT]"
    " [NOLOOP]",
    -3,
    OWN,
    summary="Be told when keys that this connection has read change.",
)
def tracking(client: Client, args: list[bytes]) -> None:
    tracking = common_of(client).tracking
    tracker = _read_options(client, args)
    if as_switch(args[2]):
        _check_modes(tracker, tracking.trackers.get(client.id))
        tracking.enable(client, tracker)
    else:
        tracking.client_reset(client)
    client.reply.ok()


@family.command(
    "client|caching <YES | NO>",
    3,
    OWN,
    summary="Track, or do not track, the next command's keys.",
    via_proxy=ViaProxy.LOCAL,
)
def caching(client: Client, args: list[bytes]) -> None:
    tracker = common_of(client).tracking.trackers.get(client.id)
    answer = args[2].lower()
    if tracker is None:
        raise CommandError(
            "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN "
            "or OPTOUT mode enabled"
        )
    if answer not in (b"yes", b"no"):
        raise syntax_error()
    if not (tracker.opt_in if answer == b"yes" else tracker.opt_out):
        word, mode = ("YES", "OPTIN") if answer == b"yes" else ("NO", "OPTOUT")
        raise CommandError(
            f"ERR CLIENT CACHING {word} is only valid when tracking is enabled in {mode} mode."
        )
    tracker.reversed_once = True
    client.reply.ok()


@family.command("client|getredir", 2, OWN, summary="Which client gets this one's invalidations.")
def getredir(client: Client, args: list[bytes]) -> None:
    tracker = common_of(client).tracking.trackers.get(client.id)
    client.reply.integer(tracker.redirect if tracker else -1)


@family.command("client|trackinginfo", 2, OWN, summary="The connection's tracking options.")
def trackinginfo(client: Client, args: list[bytes]) -> None:
    found = common_of(client).tracking.trackers.get(client.id)
    tracker = found or Tracker(redirect=-1)
    states = {
        "on" if found else "off": True,
        "bcast": tracker.broadcast,
        "optin": tracker.opt_in,
        "caching-yes": tracker.opt_in and tracker.reversed_once,
        "optout": tracker.opt_out,
        "caching-no": tracker.opt_out and tracker.reversed_once,
        "noloop": tracker.no_loop,
        "broken_redirect": tracker.redirect_broken,
    }
    flags = [name for name, holds in states.items() if holds]
    client.reply.map(3)
    client.reply.bulk(b"flags")
    client.reply.set(len(flags))
    for item in (*flags, "redirect", tracker.redirect, "prefixes", tracker.prefixes):
        client.reply.value(item)


def _read_options(client: Client, args: list[bytes]) -> Tracker:
    tracker = Tracker()
    rest = iter(args[3:])
    for word in rest:
        option = word.lower()
        if option in _SWITCHES:
            setattr(tracker, _SWITCHES[option], True)
        elif option not in (b"redirect", b"prefix") or (value := next(rest, None)) is None:
            raise syntax_error()
        elif option == b"prefix":
            tracker.prefixes.append(value)
        elif tracker.redirect:
            raise CommandError("ERR A client can only redirect to a single other client")
        else:
            tracker.redirect = as_int(value)
            if tracker.redirect not in client.engine.clients:
                raise CommandError("ERR The client ID you want redirect to does not exist")
    return tracker


def _check_modes(tracker: Tracker, earlier: Tracker | None) -> None:
    """Refuse options that clash, and carry the earlier prefixes over."""
    if tracker.prefixes and not tracker.broadcast:
        raise CommandError("ERR PREFIX option requires BCAST mode to be enabled")
    if earlier and earlier.broadcast != tracker.broadcast:
        raise CommandError(f"ERR You can't switch BCAST mode on/off {_SWITCH_FIRST}")
    if tracker.broadcast and (tracker.opt_in or tracker.opt_out):
        raise CommandError("ERR OPTIN and OPTOUT are not compatible with BCAST")
    if tracker.opt_in and tracker.opt_out:
        raise CommandError("ERR You can't specify both OPTIN mode and OPTOUT mode")
    if earlier and ((tracker.opt_in and earlier.opt_out) or (tracker.opt_out and earlier.opt_in)):
        raise CommandError(f"ERR You can't switch OPTIN/OPTOUT mode {_SWITCH_FIRST}")
    if tracker.broadcast:
        tracker.prefixes = _merged(earlier.prefixes if earlier else [], tracker.prefixes)


def _merged(existing: list[bytes], added: list[bytes]) -> list[bytes]:
    prefixes = [*added, *existing]
    ordered = sorted((prefix, place) for place, prefix in enumerate(prefixes))
    for (shorter, one), (longer, other) in pairwise(ordered):
        if longer.startswith(shorter):
            first, second = sorted((one, other))
            which = "another provided" if second < len(added) else "an existing"
            raise CommandError(
                f"ERR Prefix '{text(prefixes[first])}' overlaps with {which} prefix "
                f"'{text(prefixes[second])}'. Prefixes for a single client must not overlap."
            )
    return sorted(prefixes) or [b""]
