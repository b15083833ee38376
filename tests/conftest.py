import pytest

pytest.register_assert_rewrite("tests.support")

from slotwise.node.engine.interfaces import Clock  # noqa: E402
from tests.support.local import LocalNode  # noqa: E402
from tests.support.processes import start_node, start_redis  # noqa: E402
from tests.support.twin import Twin  # noqa: E402


@pytest.fixture
def node():
    return LocalNode()


@pytest.fixture
def run(node):
    return node.connect()


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with start_redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def real_redis(shared_redis):
    return _emptied(shared_redis)


@pytest.fixture(scope="session")
def shared_node(tmp_path_factory):
    with start_node(tmp_path_factory.mktemp("node")) as server:
        yield server


@pytest.fixture
def real_node(shared_node):
    """One standalone process that tests share, emptied. Leave its settings as you found them."""
    return _emptied(shared_node)


def _emptied(server):
    with server.connect() as client:
        client("FLUSHALL")
    return server


@pytest.fixture(params=[2, 3], ids=["resp2", "resp3"])
def twin(request, real_redis):
    ours = LocalNode(Clock()).connect()
    ours.client.reply.resp3 = request.param == 3
    with real_redis.connect() as redis:
        redis("HELLO", request.param)
        yield Twin(ours, redis)
