"""A proxy's services. `build.build_proxy` makes them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

from slotwise.node.clustering.map_replies import MapReplies
from slotwise.node.clustering.successors import SuccessorWaits
from slotwise.node.services.common import CommonServices
from slotwise.proxy.counters import Counters

if TYPE_CHECKING:
    from slotwise.proxy.commands.config import ClusterSettings
    from slotwise.proxy.commands.connection import Logins
    from slotwise.proxy.commands.pubsub import Subscribers
    from slotwise.proxy.pool import Pool
    from slotwise.proxy.session import Session
    from slotwise.proxy.subscriptions import Subscriptions
    from slotwise.proxy.watcher import MapWatcher


@dataclass
class ProxyServices(CommonServices):
    pool: Pool
    watcher: MapWatcher
    successors: SuccessorWaits
    map_replies: MapReplies
    logins: Logins
    settings: ClusterSettings
    subscribers: Subscribers
    subscriptions: Subscriptions
    counters: Counters = field(default_factory=Counters)


def proxy_of(session: Session) -> ProxyServices:
    return cast(ProxyServices, session.engine.context)
