import pytest

from tests.proxy.support import key_on, pipelined
from tests.support.replies import error_of

A, B, C = (key_on(shard) for shard in range(3))


@pytest.fixture
def reader(run, connect):
    run("ACL", "SETUSER", "reader", "on", ">word", f"~{A}", f"~{B}", "&news", "+get", "+subscribe")
    connection = connect()
    assert connection("AUTH", "reader", "word") == b"OK"
    yield connection
    run("ACL", "DELUSER", "reader")


@pytest.mark.parametrize(
    "words", [f"SET {A} 1", f"GET {C}", "CLIENT LIST", "SELECT 1", "KEYS *", "SUBSCRIBE other"]
)
def test_a_user_is_held_to_its_rules(reader, words):
    assert error_of(reader(*words.split())).startswith("NOPERM")
    assert reader("GET", B) is None


def test_a_user_without_multi_can_pipeline_but_not_transact(run, reader):
    run("SET", B, 1)
    assert pipelined(reader, *[("GET", A), ("GET", B)] * 3) == [None, b"1"] * 3
    assert error_of(pipelined(reader, ("MULTI",), ("GET", A), ("EXEC",))[2]).startswith("NOPERM")


def test_a_wrong_password_changes_nothing(reader):
    assert error_of(reader("HELLO", 3, "AUTH", "default2", "x")).startswith("WRONGPASS")
    assert error_of(reader("SET", A, 1)).startswith("NOPERM")
    assert reader("RESET") == b"RESET"
    assert reader("SET", A, 1) == b"OK"


def test_a_deleted_user_is_shut_out(run, reader):
    assert reader("GET", A) is None
    assert run("ACL", "DELUSER", "reader") == 1
    with pytest.raises(ConnectionError):
        reader.read()


def test_a_password_is_rotated_with_no_client_noticing(run, reader, connect):
    assert run("ACL SETUSER reader >next") == b"OK"
    newer = connect()
    assert newer("AUTH reader next") == b"OK"
    assert run("ACL SETUSER reader <word") == b"OK"
    assert error_of(connect()("AUTH reader word")).startswith("WRONGPASS")
    # Each of these needs a new connection to a node.
    for connection in (reader, newer):
        assert (connection("GET", B), connection("SUBSCRIBE news")[0]) == (None, b"subscribe")


def test_a_user_that_deletes_itself_gets_its_reply(run):
    assert pipelined(run, ["ACL SETUSER me on nopass +@all"], ["AUTH me x"]) == [b"OK"] * 2
    assert pipelined(run, ["ACL DELUSER me"]) == [1]
    with pytest.raises(ConnectionError):
        run("PING")


def test_a_new_password_cannot_be_bypassed_through_an_open_connection(run, connect):
    run("GET", A)
    assert run("CONFIG", "SET", "requirepass", "secret") == b"OK"
    try:
        late = connect()
        for words in (["GET", A], ["PING"], ["CLIENT", "LIST"], ["SUBSCRIBE", "news"]):
            assert error_of(late(*words)).startswith("NOAUTH")
        assert pipelined(late, ("AUTH", "secret"), ("GET", A)) == [b"OK", None]
        assert pipelined(run, ("SELECT", 9), ("GET", B)) == [b"OK", None]
    finally:
        assert run("CONFIG", "SET", "requirepass", "") == b"OK"
    assert connect()("GET", A) is None
