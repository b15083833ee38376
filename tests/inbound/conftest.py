import pytest

from tests.inbound.support import ask, start_source


@pytest.fixture
def source(tmp_path):
    with start_source(tmp_path / "source") as server:
        yield server


@pytest.fixture
def target(real_node):
    def reset():
        for command in "FUNCTION FLUSH", "CONFIG SET hold-expiry no":
            ask(real_node, command)

    reset()
    yield real_node
    reset()
