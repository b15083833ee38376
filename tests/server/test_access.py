import pytest

from slotwise.node.config.settings import ConfigError
from tests.server.helpers import send
from tests.support.disk import MemoryDisk
from tests.support.local import LocalNode, ManualClock, Session
from tests.support.replay import Follower
from tests.support.replies import error_of, info
from tests.support.stored import StoredNode


def log_in(node, rules):
    assert node.connect()(f"ACL SETUSER app on >secret {rules}") == b"OK"
    session = node.connect()
    assert session("AUTH app secret") == b"OK"
    return session


def accepts(node, user, password):
    return node.connect()("AUTH", user, password) == b"OK"


def test_a_password_is_needed_until_given_and_again_after_reset():
    run = LocalNode(requirepass="secret").connect()
    assert error_of(run("GET a")) == "NOAUTH Authentication required."
    assert error_of(run("HELLO 3")).startswith("NOAUTH")
    assert error_of(run("AUTH wrong")).startswith("WRONGPASS")
    assert run("HELLO 3 AUTH default secret")[b"proto"] == 3
    assert run("GET a") is None
    run("RESET")
    assert error_of(run("GET a")).startswith("NOAUTH")


def test_a_guest_cannot_send_a_large_request():
    run = LocalNode(requirepass="secret").connect()
    run.write(b"*1\r\n$100000000\r\n")
    assert "unauthenticated bulk length" in error_of(run.read())
    assert run.is_closed


@pytest.mark.parametrize(
    ("settings", "peer", "served"),
    [
        ({}, "192.0.2.1:5", False),
        ({}, "[::1]:5", True),
        ({}, "[::10]:5", False),
        ({"requirepass": "secret"}, "192.0.2.1:5", True),
        ({"protected_mode": "no"}, "192.0.2.1:5", True),
    ],
)
def test_protected_mode(settings, peer, served):
    session = Session(LocalNode(**settings), peer)
    send(session, "AUTH default secret")
    assert (session.read() == b"OK", session.is_closed) == (served, not served)


def test_rules_hold_in_transactions_and_scripts(node, run):
    app = log_in(node, "+@all ~app:*")
    assert "ACL failure in script" in error_of(app("EVAL", "return redis.call('set','x',1)", 0))
    assert app("EVAL", "return redis.acl_check_cmd('get','x')", 0) is None
    assert app("EVAL", "return redis.acl_check_cmd('get','app:x')", 0) == 1
    app("MULTI")
    app("SET app:x 1")
    run("ACL SETUSER app resetkeys")
    assert error_of(app("EXEC")[0]).startswith("NOPERM")
    assert run("DBSIZE") == 0
    assert [entry[5] for entry in run("ACL LOG")] == [b"multi", b"lua"]
    assert info(run)["acl_access_denied_key"] == "2"


@pytest.mark.parametrize("options", ["BY x*", "GET x*", "LIMIT 0 1 GET # GET x*", "STORE by BY *"])
def test_sort_patterns_need_every_key(node, options):
    app = log_in(node, "+@all ~app ~by")
    assert "insufficient ACL permissions" in error_of(app(f"SORT app {options}"))
    assert app("SORT app BY nosort GET #") == []


def test_a_blocked_command_is_checked_again(node, run):
    app = log_in(node, "+@all ~*")
    send(app, "BLPOP jobs 0")
    run("ACL SETUSER app resetkeys")
    run("RPUSH jobs one")
    assert error_of(app.read()).startswith("NOPERM")
    assert run("LLEN jobs") == 1


def test_connections_end_with_their_user_or_channel(node, run):
    listener, other = log_in(node, "+@all &news &sport"), log_in(node, "")
    listener("SUBSCRIBE news")
    run("ACL SETUSER app resetchannels &news")
    assert not listener.is_closed
    run("ACL SETUSER app resetchannels")
    assert (listener.is_closed, other.is_closed) == (True, False)
    run("ACL DELUSER app")
    assert other.is_closed


def test_a_bad_rule_changes_nothing(run):
    run("ACL SETUSER app +get")
    before = run("ACL LIST")
    error_of(run("ACL SETUSER app on +set nonsense"))
    assert run("ACL LIST") == before


def test_a_disabled_command_is_unknown_also_to_scripts():
    run = LocalNode(rename_command='flushall ""').connect()
    run("SET a 1")
    assert "unknown command" in error_of(run("FLUSHALL"))
    assert "unknown command" in error_of(run("EVAL", "return redis.call('flushall')", 0))
    assert run("DBSIZE") == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"rename_command": "flushall wipe"},
        {"user": "app on hunter2"},
        {"user": "app on", "aclfile": "users.acl"},
        {"aclfile": "/nonexistent/users.acl"},
    ],
)
def test_access_settings_that_cannot_be_honoured_stop_the_start(settings):
    with pytest.raises(ConfigError) as caught:
        LocalNode(**settings)
    assert "hunter2" not in str(caught.value)


def test_requirepass_holds_beside_a_default_user_without_a_password():
    node = LocalNode(requirepass="secret", user="default on nopass ~* +@all")
    assert (accepts(node, "default", "secret"), accepts(node, "default", "x")) == (True, False)


def test_changes_are_logged_as_hashes_and_replay(node, run):
    log = Follower(node)
    run("ACL SETUSER app on >hunter2 +get ~a (+set ~b)")
    run("ACL SETUSER gone on")
    run("ACL DELUSER gone")
    run("CONFIG SET requirepass hunter3")
    state = node.services.access.saved_state()
    assert "hunter" not in repr((log.effects, state))
    restored = LocalNode()
    restored.engine.apply(state)
    for copy in (log.node.connect(), restored.connect()):
        assert copy("AUTH hunter3") == b"OK"
        assert copy("ACL LIST") == run("ACL LIST")


def test_nobody_gets_in_ahead_of_the_log(node, run):
    log = Follower(node)
    run("CONFIG SET requirepass secret")
    restarted = LocalNode()
    restarted.advance(1)
    restarted.engine.space.replaying = True
    silent, stranger, member = restarted.connect(), restarted.connect(), restarted.connect()
    assert error_of(silent("AUTH secret")).startswith("LOADING")
    assert stranger("AUTH default guess") == member("AUTH default secret") == b"OK"
    restarted.engine.apply(log.effects)
    restarted.engine.space.replaying = False
    assert error_of(silent("GET a")).startswith("NOAUTH")
    assert (stranger.is_closed, member("GET a")) == (True, None)


class Restarts:
    """One node's directory and log, across starts."""

    def __init__(self, **settings):
        self.settings = settings
        self.disk, self.clock = MemoryDisk(), ManualClock()

    def start(self, **settings):
        self.clock.seconds += 1
        return StoredNode(
            self.disk, self.clock, appendfsync="no", **self.settings, **settings
        ).work()


def test_the_later_of_a_command_and_an_edit_wins():
    history = Restarts()
    run = history.start(requirepass="first").connect()
    run("AUTH first")
    run("CONFIG SET requirepass second")
    run("ACL SETUSER app on >secret")
    assert accepts(history.start(requirepass="first"), "default", "second")
    for password in ("third", "third", "first"):
        node = history.start(requirepass=password)
        assert (accepts(node, "default", password), accepts(node, "default", "second")) == (1, 0)
        assert accepts(node, "app", "secret")


def test_a_saved_user_takes_later_commands_and_goes_with_its_line(tmp_path):
    path = tmp_path / "users.acl"
    path.write_text("")
    history = Restarts(dir=tmp_path, aclfile="users.acl")
    run = history.start().connect()
    run("ACL SETUSER app on >first")
    assert run("ACL SAVE") == b"OK"
    run("ACL SETUSER app resetpass >second")
    assert accepts(history.start(), "app", "second")
    path.write_text("")
    assert history.start().connect()("ACL USERS") == [b"default"]


def test_acl_load_takes_the_whole_file_or_none_of_it(tmp_path):
    path = tmp_path / "users.acl"
    path.write_bytes(b"\xef\xbb\xbf# users\r\nuser old on >secret (+get ~a)\r\n")
    run = LocalNode(aclfile=path).connect()
    path.write_text("user new on\nuser bad +nosuch\n")
    assert "line 2" in error_of(run("ACL LOAD"))
    assert run("ACL USERS") == [b"default", b"old"]
    path.write_text("user new on\n")
    assert run("ACL LOAD") == b"OK"
    assert run("ACL USERS") == [b"default", b"new"]


def test_acl_load_does_not_make_a_set_password_look_edited(tmp_path):
    (tmp_path / "users.acl").write_text("")
    history = Restarts(dir=tmp_path, aclfile="users.acl")
    run = history.start().connect()
    assert (run("CONFIG SET requirepass secret"), run("ACL LOAD")) == (b"OK", b"OK")
    node = history.start()
    assert (accepts(node, "default", "secret"), accepts(node, "default", "x")) == (True, False)
