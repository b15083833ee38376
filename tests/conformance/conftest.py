from contextlib import ExitStack

import pytest

from slotwise import LocalCluster
from slotwise.node.engine.interfaces import Clock
from tests.conformance.differential import ListeningPair, Pair
from tests.conformance.scope import NOT_THROUGH_THE_PROXY
from tests.support.local import LocalNode, Session
from tests.support.processes import Connection, start_redis, wait_until


class PatientSession(Session):
    """Waits for a reply, as a socket does, so that a blocked request can time out."""

    def read_raw(self):
        return super().read_raw() or wait_until(self._after_a_turn, "a reply")

    def _after_a_turn(self):
        self.node.settle()
        return super().read_raw()


@pytest.fixture(scope="package")
def prompt_redis(tmp_path_factory):
    """It notices a timeout within milliseconds."""
    with start_redis(tmp_path_factory.mktemp("redis"), hz=500, stream_node_max_entries=4) as server:
        yield server


@pytest.fixture(scope="package")
def three_shards():
    with LocalCluster(3, 0, relays=False, stream_node_max_entries=4) as cluster:
        yield cluster


@pytest.fixture(params=["node", "proxy"])
def pair(request, prompt_redis):
    """Redis beside one node, and then beside the standalone port of a cluster."""
    with ExitStack() as stack:
        redis = stack.enter_context(prompt_redis.connect())
        if request.param == "proxy":
            port = request.getfixturevalue("three_shards").proxy.port
            ours = stack.enter_context(Connection(port))
            yield Pair(ours, redis, lacks=NOT_THROUGH_THE_PROXY, copies_streams=True)
        else:
            node = LocalNode(Clock(), stream_node_max_entries=4)
            listeners = Pair(PatientSession(node), stack.enter_context(prompt_redis.connect()))
            yield ListeningPair(PatientSession(node), redis, listeners)
