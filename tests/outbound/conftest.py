import pytest

from tests.inbound.support import ask


@pytest.fixture
def redis(real_redis):
    def reset():
        for command in "FLUSHALL", "FUNCTION FLUSH":
            ask(real_redis, command)

    reset()
    yield real_redis
    reset()
