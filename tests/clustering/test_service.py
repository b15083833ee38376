"""A cluster of one node inside the test process, on a disk that the test can break."""

import socket
from random import Random

import pytest
import trio

from slotwise.node.clustering import identity
from slotwise.node.clustering.state_file import StateFile
from slotwise.node.config.settings import Config
from slotwise.node.engine.interfaces import Clock, Host
from slotwise.node.network.bus.bus import Bus
from slotwise.node.network.transport import Transport
from slotwise.node.replication.context import Pace
from slotwise.node.server.build import Membership, build_node
from slotwise.node.storage.storage import Files
from slotwise.node.storage.threads import ThreadWorker
from slotwise.node.wire.listener import listen
from slotwise.node.wire.reactor import Reactor
from tests.support.cluster import serves_every_slot
from tests.support.disk import MemoryDisk
from tests.support.processes import free_port


async def until(condition):
    with trio.fail_after(60):
        while not condition():
            await trio.sleep(0.01)


@pytest.fixture
async def service(nursery, request, monkeypatch):
    for limit, value in getattr(request, "param", {}).items():
        monkeypatch.setattr(f"slotwise.node.network.bus.bus.{limit}", value)
    port, reactor, disk = free_port(), Reactor(), MemoryDisk()
    config = Config(cluster_enabled="yes", port=port, seeds=f"localhost:{port}")
    file = StateFile(disk, ThreadWorker(reactor))
    state = file.load(Random())
    me = await identity.describe_self(config, state.node_id)
    bus = Bus(Transport(config, reactor), nursery, me.id, lambda _: [b""], dial_timeout=60)
    worker = ThreadWorker(reactor)
    membership = Membership(me, state, file, lambda _: bus, Random(), Pace())
    service = build_node(config, Clock(), Host(), Files(MemoryDisk(), worker, worker), membership)
    service.disk = disk
    (listener,) = listen(reactor, ["127.0.0.1"], me.bus.port, bus.accept)
    nursery.start_soon(reactor.run)
    yield service
    listener.close()


async def keep_turning(service):
    while True:
        await trio.sleep(max(0, min(service.engine.finish_turn(), 0.001)))


async def test_nothing_is_decided_until_the_disk_works_again(service, nursery, caplog):
    service.disk.fails_syncs = True
    nursery.start_soon(keep_turning, service)
    await until(lambda: "Cannot vote" in caplog.text)
    assert service.cluster.control.map is None
    service.disk.fails_syncs = False
    await until(lambda: service.topology.map)
    assert serves_every_slot(service.topology.map)


async def test_a_listener_that_fails_stops_the_node(service):
    service.topology.listeners.append(lambda cluster: 1 / 0)
    with trio.fail_after(60), pytest.raises(ZeroDivisionError):
        await keep_turning(service)


@pytest.mark.parametrize(
    "service", [{"_PROOF_SECONDS": 0.01}, {"_MOST_UNPROVED": 1}], indirect=True
)
async def test_a_connection_that_proves_nothing_is_closed(service):
    address = ("127.0.0.1", service.cluster.control.me.bus.port)
    with socket.create_connection(address) as first, socket.create_connection(address):
        with trio.fail_after(9):
            await trio.lowlevel.wait_readable(first)
        assert first.recv(1) == b""
