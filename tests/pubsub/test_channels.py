import pytest

from slotwise.node.wire.responses import decode


def test_subscribing_like_redis(twin):
    twin.script("""
        UNSUBSCRIBE
        SUBSCRIBE a
        SUBSCRIBE a
        PSUBSCRIBE a*
        SSUBSCRIBE s
        PING
        PING hello
        GET k
        PUNSUBSCRIBE
        UNSUBSCRIBE other
        SUNSUBSCRIBE s
        RESET
        PUBSUB NUMSUB a b
        PUBSUB NUMPAT
        PUBSUB CHANNELS a b
    """)


def test_each_kind_of_subscription_gets_its_own_messages(node, run):
    plain, pattern, shard = node.connect(), node.connect(), node.connect()
    plain("SUBSCRIBE news")
    pattern("HELLO 3")
    pattern("PSUBSCRIBE n*")
    shard("SSUBSCRIBE news")
    assert (run("PUBLISH news 1"), run("SPUBLISH news 2")) == (2, 1)
    assert plain.read() == [b"message", b"news", b"1"]
    assert pattern.read_raw() == b">4\r\n$8\r\npmessage\r\n$2\r\nn*\r\n$4\r\nnews\r\n$1\r\n1\r\n"
    assert shard.read() == [b"smessage", b"news", b"2"]
    plain.abort()
    assert (run("PUBSUB CHANNELS"), run("PUBSUB SHARDCHANNELS")) == ([], [b"news"])


def test_a_message_to_oneself_follows_the_whole_reply(run):
    run("HELLO 3")
    for request in ("SUBSCRIBE me", "MULTI", "PUBLISH me hi", "PING"):
        run(request)
    assert run("EXEC") == [1, b"PONG"]
    assert run.read() == [b"message", b"me", b"hi"]


def test_a_subscriber_that_never_reads_is_dropped(node, run):
    slow = node.connect()
    slow("SUBSCRIBE news")
    slow.backlog = 32 * 2**20
    run("PUBLISH news more")
    assert slow.is_closed


@pytest.mark.parametrize(
    ("letters", "heard"),
    [
        ("EA", [b"set", b"expire", b"rpush", b"lpop", b"del", b"expired"]),
        ("Elm", [b"rpush", b"lpop", b"keymiss"]),
        ("A", []),
    ],
)
def test_keyspace_events(node, run, letters, heard):
    listener = node.connect()
    listener("PSUBSCRIBE __keyevent@0__:*")
    run("CONFIG", "SET", "notify-keyspace-events", letters)
    for request in ("SET k v EX 1", "RPUSH l a", "LPOP l", "GET absent"):
        run(request)
    node.advance(2)
    messages = list(iter(listener.read_raw, None))
    assert [message.split(b"\r\n")[6].partition(b":")[2] for message in messages] == heard


def heard_after(node, run, letters, *requests):
    listener = node.connect()
    listener("PSUBSCRIBE __*")
    run("CONFIG", "SET", "notify-keyspace-events", letters)
    for request in requests:
        run(*request)
    node.advance(2)
    return [tuple(decode(message)[2:]) for message in iter(listener.read_raw, None)]


def test_overwriting_a_key_is_an_event_and_editing_it_is_not(node, run):
    lines = ("SET k 1", "INCR k", "SET k 2", "RPUSH l a", "RENAME l k")
    heard = heard_after(node, run, "Koc", *map(str.split, lines))
    assert [event for _, event in heard] == [b"overwritten", b"overwritten", b"type_changed"]


def test_the_four_channels_of_hash_fields(node, run):
    assert heard_after(node, run, "hSTIV", ("HSET", "k", "a", 1, "1:,|", 2)) == [
        (b"__subkeyspace@0__:k", b"hset|1:a,4:1:,|"),
        (b"__subkeyevent@0__:hset", b"1:k|1:a,4:1:,|"),
        (b"__subkeyspaceitem@0__:k\na", b"hset"),
        (b"__subkeyspaceitem@0__:k\n1:,|", b"hset"),
        (b"__subkeyspaceevent@0__:hset|k", b"1:a,4:1:,|"),
    ]


def test_expired_fields_are_named_but_not_the_members_of_sets(node, run):
    lines = ("HSETEX h EX 1 FIELDS 1 a 1", "SADD s a", "EXPIREMEMBER s a 1")
    heard = heard_after(node, run, "AS", *map(str.split, lines))
    assert [event for _, event in heard] == [b"hset|1:a", b"hexpire|1:a", b"hexpired|1:a"]
