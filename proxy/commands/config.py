"""CONFIG GET and SET. Settings about connections are the proxies'; the others are the nodes'."""

from collections.abc import Set

import msgspec

from slotwise.cluster.config import ClusterConfig
from slotwise.cluster.map import ClusterMap
from slotwise.node.commands.arguments import syntax_error
from slotwise.node.config.overlay import Overlay
from slotwise.node.config.settings import SETTINGS
from slotwise.node.handlers.server.config import parse_values
from slotwise.node.wire.errors import text
from slotwise.node.wire.responses import decode
from slotwise.proxy.multistep import (
    OK,
    Steps,
    as_map,
    ask,
    check_permission,
    checked,
    cluster_request,
    here,
    multistep,
    rendered,
)
from slotwise.proxy.request import ANY_SHARD
from slotwise.proxy.services import proxy_of
from slotwise.proxy.session import Session
from slotwise.proxy.settings import OWN_SETTINGS

_PROXY_ONLY = OWN_SETTINGS | {
    "port",
    "bind",
    "cluster-enabled",
    "timeout",
    "maxclients",
    "maxmemory-clients",
    "client-output-buffer-limit",
    "protected-mode",
    "metrics-port",
    *(name for name in SETTINGS if name.startswith("tls-")),
}
_BOTH = {"proto-max-bulk-len", "client-query-buffer-limit", "loglevel", "tracking-table-max-keys"}


class ClusterSettings:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._version = 0

    def follow(self, config: ClusterConfig) -> None:
        if config.version > self._version:
            self._version = config.version
            self._overlay.apply(config.proxy_settings)


@multistep("config|get")
def get(session: Session, args: list[bytes]) -> Steps[bytes]:
    found = as_map(checked((yield from ask(session.request(args, ANY_SHARD)))))
    own = as_map(here(session, args))
    found |= {name: value for name, value in own.items() if _is_own(name)}
    return rendered(session, found)


@multistep("config|set")
def set_(session: Session, args: list[bytes]) -> Steps[bytes]:
    if len(args) % 2:
        raise syntax_error()
    changes = list(zip(args[2::2], args[3::2], strict=True))
    theirs = [word for change in changes if not _is_own(change[0]) for word in change]
    ours = [word for change in changes if _is_own(change[0], _BOTH) for word in change]
    yield from check_permission(session, args)
    overlay = proxy_of(session).overlay
    entries = overlay.entries(parse_values(session.engine.config, ours))
    configure = [b"PROXY", b"CONFIGURE", msgspec.msgpack.encode(entries), *theirs]
    request = cluster_request(session, configure)
    encoded_map = decode(checked((yield from ask(request))))
    # The client's next request must not come before this proxy has heard of the change.
    if isinstance(encoded_map, bytes):
        proxy_of(session).settings.follow(ClusterMap.decode(encoded_map).config)
    return OK


def _is_own(name: bytes, shared: Set[str] = frozenset()) -> bool:
    return text(name.lower()) in _PROXY_ONLY | shared
