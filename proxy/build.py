"""Builds a proxy and joins its parts. It does no I/O of its own: the server gives it a real clock
and real sockets, and the simulator simulated ones."""

from random import Random
from typing import cast

import slotwise.node.handlers.catalogue
import slotwise.proxy.commands.catalogue  # noqa: F401 (both fill tables)
from slotwise.cluster.map import ClusterMap
from slotwise.node.access.secret import configured_secret
from slotwise.node.clients.limits import ClientLimits
from slotwise.node.clients.pause import Pause
from slotwise.node.clustering.client_ports import secure_name
from slotwise.node.clustering.map_replies import MapReplies
from slotwise.node.clustering.settings import SEEDS
from slotwise.node.clustering.successors import SuccessorWaits
from slotwise.node.config.edits import Edits
from slotwise.node.config.general import CLUSTER_ENABLED
from slotwise.node.config.overlay import Overlay
from slotwise.node.config.settings import Config
from slotwise.node.engine.interfaces import Clock, Host
from slotwise.node.monitoring.info import ServerInfo
from slotwise.node.network.tls.settings import TLS_CLUSTER
from slotwise.node.pubsub.broker import Broker
from slotwise.node.wire.interfaces import Duplex
from slotwise.proxy.commands.config import ClusterSettings
from slotwise.proxy.commands.connection import Logins, greet
from slotwise.proxy.commands.pubsub import Subscribers
from slotwise.proxy.commands.topology import StreamsToPrimaries
from slotwise.proxy.counters import OwnCounters
from slotwise.proxy.dispatch import ProxyEngine
from slotwise.proxy.multistep import MultistepCommand
from slotwise.proxy.policy import CommandPolicy
from slotwise.proxy.pool import Pool
from slotwise.proxy.proof import Connect, Prover
from slotwise.proxy.services import ProxyServices
from slotwise.proxy.session import Session
from slotwise.proxy.settings import HOLD_TIMEOUT, NODE_LISTENER, PIPELINE_ORDER
from slotwise.proxy.subscriptions import Subscriptions
from slotwise.proxy.tracking import KeyChanges, ProxyTracking
from slotwise.proxy.watcher import MapWatcher


def build_proxy(
    config: Config, clock: Clock, host: Host, connect: Connect, random: Random
) -> ProxyServices:
    """After each batch of input, call the engine's `finish_turn` and then the pool's. Raises
    ConfigError."""
    config[CLUSTER_ENABLED] = False
    listener = secure_name(config[NODE_LISTENER]) if config[TLS_CLUSTER] else config[NODE_LISTENER]
    prover = Prover(configured_secret(config), connect)
    pool = Pool(clock, prover.dial, listener, b"%016x" % random.getrandbits(64))
    config.watch(PIPELINE_ORDER, lambda order: setattr(pool, "keeps_order", order == "strict"))
    config.watch(HOLD_TIMEOUT, lambda timeout: setattr(pool, "hold_seconds", timeout / 1000))
    engine = ProxyEngine(config, clock, host, pool, CommandPolicy(config))
    overlay = Overlay(config, Edits(), engine.space.now)
    limits, pause = ClientLimits(engine), Pause(engine)
    logins = Logins(engine, limits)
    broker, tracking = Broker(engine), ProxyTracking(engine, pool)
    subscriptions = pool.stream_listener = Subscriptions(
        pool, broker, limits.monitors, KeyChanges(tracking)
    )
    settings, subscribers = ClusterSettings(overlay), Subscribers(subscriptions, broker, limits)

    def follow(cluster: ClusterMap) -> None:
        prover.follow(cluster)
        logins.follow(cluster.config)
        settings.follow(cluster.config)
        subscribers.follow(cluster.config)
        pool.follow(cluster)
        subscriptions.follow_map()

    seeds = [seed.client for seed in config[SEEDS]]
    watcher = MapWatcher(engine.scheduler, prover.dial, seeds, listener, follow)
    proxy = ProxyServices(
        engine=engine,
        overlay=overlay,
        limits=limits,
        pause=pause,
        broker=broker,
        tracking=tracking,
        pool=pool,
        watcher=watcher,
        successors=SuccessorWaits(engine.scheduler, lambda: pool.map, StreamsToPrimaries(pool)),
        map_replies=MapReplies(),
        logins=logins,
        settings=settings,
        subscribers=subscribers,
        subscriptions=subscriptions,
    )
    reporters = [ServerInfo(engine), OwnCounters(engine)]
    engine.attach([*reporters, limits, pause, logins, broker, tracking, subscribers], proxy)
    return proxy


def welcome(proxy: ProxyServices, listener: str, is_cluster_aware: bool, link: Duplex) -> None:
    """A new client, who is to be given the nodes' addresses of that listener."""
    if proxy.pool.is_draining:
        link.close()  # Its TLS handshake has outlasted the listener.
        return
    session = link.receiver = cast(Session, proxy.engine.connect(link))
    session.listener, session.is_cluster_aware = listener, is_cluster_aware
    if not session.closing:
        MultistepCommand(greet(session), True).start(session)
