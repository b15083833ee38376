import stat

import pytest

from slotwise.node.config.settings import Config, ConfigError, find_setting
from slotwise.node.config.sources import load_config
from slotwise.node.storage.settings import let_durability_set_fsync
from tests.support.local import LocalNode
from tests.support.replies import error_of


@pytest.fixture
def conf(tmp_path):
    return tmp_path / "redis.conf"


def load(conf, content, *options, environment=None):
    conf.write_bytes(content.encode())
    return load_config([str(conf), *options], environment or {})


def shown(config, name):
    setting = find_setting(name)
    return setting.kind.show(config[setting])


def connect(config):
    return LocalNode(config=config).connect()


@pytest.mark.parametrize(
    ("content", "name", "value"),
    [
        ("\ufeffMaxMemory 100MB\r\n", "maxmemory", "104857600"),
        ("  # a comment's quote\n\n\tmaxmemory\t'2g'  ", "maxmemory", "2000000000"),
        ('requirepass "two words\\x21 #é"', "requirepass", "two words! #é"),
        ("bind 10.0.0.1\nbind 127.0.0.1 -::1", "bind", "127.0.0.1 -::1"),
        ("save 900 1\nsave 300 10", "save", "900 1 300 10"),
        ('save 900 1\nsave ""\nsave 60 5', "save", "60 5"),
        ("hash-max-ziplist-entries 7", "hash-max-listpack-entries", "7"),
        ("unixsocketperm 770", "unixsocketperm", "770"),
        (
            "client-output-buffer-limit pubsub 1kb 0 0\nclient-output-buffer-limit replica 0 0 0",
            "client-output-buffer-limit",
            "normal 0 0 0 slave 0 0 0 pubsub 1024 0 0",
        ),
    ],
)
def test_files_as_people_save_them(conf, content, name, value):
    assert shown(load(conf, content), name) == value


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("maxmemroy 1gb", "unknown setting 'maxmemroy'"),
        ("maxmemory lots", "memory value"),
        ("maxmemory", "needs a value"),
        ('requirepass "hunter2', "unbalanced quotes"),
        ("requirepass hunter2 # mine", "one word"),
        ("replicaof 192.0.2.1 6379", "replication protocol"),
        ("bind-source-addr 192.0.2.1", "cannot give"),
        ("include absent.conf", "cannot read"),
        ("include redis.conf", "without end"),
    ],
)
def test_a_bad_line_is_refused_by_number(conf, line, complaint):
    with pytest.raises(ConfigError, match=f"line 2: .*{complaint}") as caught:
        load(conf, f"port 1\n{line}\n")
    assert "hunter2" not in str(caught.value)


def test_every_setting_of_redis_is_known_and_takes_its_default(real_redis):
    with real_redis.connect() as redis:
        redis("HELLO 3")
        for name, value in redis("CONFIG GET *").items():
            Config().assign(name.decode(), value.decode())


def test_unused_settings_are_named_and_remembered(conf):
    config = load(conf, "hz 50\nactivedefrag yes\ntls-port 0\nport 1")
    assert "activedefrag, hz" in config.notes[0]
    assert connect(config)("CONFIG GET hz") == [b"hz", b"50"]


def test_includes_then_the_environment_then_the_command_line(conf, tmp_path):
    (tmp_path / "more.inc").write_text("timeout 2\nmaxclients 2\nport 2\n")
    environment = {
        "SLOTWISE_MAXCLIENTS": "3",
        "SLOTWISE_TIMEOUT": "3",
        "SLOTWISE_PORT": "tcp://10.0.0.1:6379",
        "SLOTWISE_REQUIRE_PASS": "typo",
    }
    config = load(conf, "port 1\ninclude *.inc", "--timeout", "4", environment=environment)
    assert [shown(config, name) for name in ("port", "maxclients", "timeout")] == ["2", "3", "4"]
    assert config.notes == ["SLOTWISE_REQUIRE_PASS names no setting, and is unused"]


def test_config_set_changes_all_or_nothing(node, run):
    assert "maxclients" in error_of(run("CONFIG SET requirepass x timeout 5 maxclients 0"))
    assert node.connect()("CONFIG GET timeout") == [b"timeout", b"0"]


def test_rewrite_keeps_the_file_and_leaves_out_the_environment(conf):
    content = "# Mine\nTIMEOUT 1\nmaxmemory 1gb\ntimeout 2\n# The end\n"
    run = connect(load(conf, content, environment={"SLOTWISE_REQUIREPASS": "hunter2"}))
    conf.chmod(0o640)
    run("AUTH hunter2")
    run("CONFIG SET timeout 3 save '60 1'")
    assert run("CONFIG REWRITE") == b"OK"
    assert conf.read_text() == '# Mine\ntimeout 3\nmaxmemory 1gb\n# The end\nsave "60 1"\n'
    assert stat.S_IMODE(conf.stat().st_mode) == 0o640


def test_what_is_rewritten_loads_the_same(conf, tmp_path):
    (tmp_path / "more.conf").write_text("timeout 2\nsave 900 1\n")
    run = connect(load(conf, "timeout 1\nuser old on\ninclude more.conf\n"))
    run("CONFIG", "SET", "timeout", 3, "save", "60 1", "requirepass", b'a "b"\nport 1\xff')
    run("ACL", "SETUSER", "app", "on", ">secret", "~it's", "(+get ~a)")
    run("ACL DELUSER old")
    assert run("CONFIG REWRITE") == b"OK"
    again = connect(load_config([str(conf)], {}))
    assert again("AUTH", b'a "b"\nport 1\xff') == b"OK"
    assert (again("CONFIG GET *"), again("ACL LIST")) == (run("CONFIG GET *"), run("ACL LIST"))


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        ("", [], ""),
        ("", ["durability async"], "durability async\n"),
        ("appendfsync always\n", ["durability async"], "durability async\n"),
        ("appendfsync no\n", [], "appendfsync no\n"),
        ("", ["appendfsync always"], "appendfsync always\n"),
        ("", ["appendfsync no", "durability sync"], "durability sync\n"),
    ],
)
def test_rewrite_leaves_out_what_was_only_derived(conf, before, changes, after):
    config = load(conf, before)
    run = connect(config)
    let_durability_set_fsync(config)
    for change in changes:
        assert run(f"CONFIG SET {change}") == b"OK"
    assert run("CONFIG REWRITE") == b"OK"
    assert conf.read_text() == after
