import pytest

from slotwise.node.wire.responses import decode


@pytest.fixture
def cache(node):
    session = node.connect()
    session("HELLO 3")
    return session


def invalidated(session):
    return [decode(message)[-1] for message in iter(session.read_raw, None)]


def test_options_like_redis(twin):
    twin.script("""
        CLIENT TRACKINGINFO
        CLIENT CACHING YES
        CLIENT TRACKING ON PREFIX a
        CLIENT TRACKING ON REDIRECT 987654
        CLIENT TRACKING ON OPTIN OPTOUT
        CLIENT TRACKING ON OPTIN NOLOOP
        CLIENT CACHING NO
        CLIENT CACHING YES
        CLIENT TRACKINGINFO
        CLIENT TRACKING ON BCAST
        CLIENT TRACKING OFF
        CLIENT GETREDIR
        CLIENT TRACKING ON BCAST PREFIX b PREFIX a
        CLIENT TRACKING ON BCAST PREFIX ab
        CLIENT TRACKINGINFO
    """)


def test_a_read_key_is_invalidated_once(node, run, cache):
    cache("CLIENT TRACKING ON")
    run("SET brief v EX 1")
    cache("MGET a brief")
    cache("EVAL \"return redis.call('GET', 'scripted')\" 0")
    for request in ("SET a 1", "SET a 2", "SET unread 1", "SET scripted 1"):
        run(request)
    node.advance(2)
    run("FLUSHALL")
    assert invalidated(cache) == [[b"a"], [b"scripted"], [b"brief"], None]


def test_opting_in_covers_one_command(run, cache):
    for request in ("CLIENT TRACKING ON OPTIN", "GET a", "CLIENT CACHING YES", "GET b", "GET c"):
        cache(request)
    run("MSET a 1 b 1 c 1")
    assert invalidated(cache) == [[b"b"]]


def test_broadcasts_go_by_prefix_to_the_redirect_target(node, run, cache):
    target = node.connect()
    target("SUBSCRIBE __redis__:invalidate")
    cache(f"CLIENT TRACKING ON BCAST PREFIX user: NOLOOP REDIRECT {target.client.id}")
    cache("SET user:own 1")
    run("MSET user:1 a other b user:2 c")
    assert invalidated(target) == [[b"user:1", b"user:2"]]


def test_the_table_of_read_keys_is_bounded(node, run, cache):
    run("CONFIG SET tracking-table-max-keys 2")
    cache("CLIENT TRACKING ON")
    cache("MGET a b c")
    node.advance(1)
    assert invalidated(cache) == [[b"a"]]
