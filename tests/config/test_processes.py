"""Users, settings and secrets with real nodes and proxies."""

import subprocess

import pytest

from slotwise.local.cluster import LocalCluster
from slotwise.status.diagnosis import diagnose
from slotwise.status.survey import Surveyor
from tests.support.cluster import RealCluster, map_of
from tests.support.old_cluster import PASSWORD, TAGS, old_cluster
from tests.support.processes import (
    SLOTWISE,
    Connection,
    ServerProcess,
    free_port,
    free_ports,
    start_node,
    wait_until,
)
from tests.support.proxying import prove
from tests.support.replies import error_of


def ask(process, *requests):
    with Connection(process.port) as run:
        return [run(request) for request in requests][-1]


def test_a_change_through_the_proxy_outlives_every_process():
    with LocalCluster(2, 0, relays=False, requirepass="old", timeout=100) as cluster:
        with Connection(cluster.proxy.port) as run:
            run("AUTH old")
            assert run("CONFIG SET requirepass new maxmemory 1gb timeout 200") == b"OK"
            assert run("CONFIG GET timeout") == [b"timeout", b"200"]
            assert run("MSET a 1 b 2") == b"OK"
        cluster.restart(*cluster.processes)
        cluster.wait_until_ready()
        for process in cluster.processes:
            assert error_of(ask(process, "AUTH old")).startswith("WRONGPASS")
            assert ask(process, "AUTH new", "CONFIG GET maxmemory")[1] == b"%d" % 2**30
            assert ask(process, "AUTH new", "CONFIG GET requirepass")[1] == b""
        assert ask(cluster.proxy, "AUTH new", "CONFIG GET timeout")[1] == b"200"
        assert ask(cluster.proxy, "AUTH new", "MGET a b") == [b"1", b"2"]

        cluster.proxy.settings["timeout"] = "300"
        cluster.restart(cluster.proxy)
        cluster.wait_until_ready()
        assert ask(cluster.proxy, "AUTH new", "CONFIG GET timeout")[1] == b"300"

        odd = cluster.nodes[1]
        assert ask(odd, "AUTH new", "CONFIG SET slowlog-max-len 7") == b"OK"
        report = diagnose(Surveyor(f"redis://:new@127.0.0.1:{cluster.proxy.port}", 30).survey())
        (line,) = [each for each in report.warnings if "differ" in each]
        assert "slowlog-max-len" in line and "'7'" in line and "'128'" in line

        odd.settings["requirepass"] = "edited"
        cluster.restart(odd)
        wait_until(lambda: ask(cluster.proxy, "AUTH edited", "MGET a b") == [b"1", b"2"])


class Proxy(ServerProcess):
    def __init__(self, directory, seed, **settings):
        seeds = f"127.0.0.1:{seed.port}"
        super().__init__([*SLOTWISE, "proxy"], directory, free_ports(2), seeds=seeds, **settings)

    def _answers(self):
        return "Listening" in self.log.read_text()


def test_a_cluster_without_a_secret_closes_itself_with_its_first_password(tmp_path):
    with RealCluster(tmp_path, 1, 0) as cluster, Proxy(tmp_path, cluster.nodes[0]) as proxy:
        (node,) = cluster.nodes
        seeds = {"cluster_enabled": "yes", "seeds": f"127.0.0.1:{node.port}"}
        assert ask(proxy, "CONFIG SET requirepass word") == b"OK"
        node.kill()
        node.start()
        assert wait_until(lambda: ask(proxy, "AUTH word", "SET k v") == b"OK")

        with node.connect() as run:
            assert run("AUTH word") == b"OK"
            assert error_of(prove(run)).startswith("WRONGPASS")
            for request in (
                "WATCH",
                "READY",
                "EPOCH",
                "INSPECT INFO",
                "STREAM",
            ):
                assert error_of(run(f"PROXY {request}")).startswith("NOPERM")
        with start_node(tmp_path / "stranger", **seeds) as stranger:
            wait_until(lambda: "secrets differ" in stranger.log.read_text())
            assert map_of(stranger) is None
        with start_node(tmp_path / "friend", requirepass="word", **seeds) as friend:
            wait_until(lambda: b"known_nodes:2" in ask(friend, "AUTH word", "CLUSTER INFO"))

        with Proxy(tmp_path, node, requirepass="word") as lacking:
            wait_until(lambda: "cluster.secret" in lacking.log.read_text())
        with Proxy(tmp_path, node, cluster_secret_file=node.directory / "cluster.secret") as new:
            assert ask(new, "AUTH word", "GET k") == b"v"


def test_a_proxy_stays_with_the_cluster_that_it_knows(tmp_path):
    with RealCluster(tmp_path, 1, 0) as cluster:
        (node,) = cluster.nodes
        with Proxy(tmp_path, node, proxy_hold_timeout=100) as proxy, proxy.connect() as run:
            assert run("SET k v") == b"OK"
            node.kill()
            for path in node.directory.iterdir():
                path.unlink()
            node.start()
            cluster.wait_until_up()
            wait_until(lambda: "another cluster" in proxy.log.read_text())
            assert error_of(run("GET k")).startswith("CLUSTERDOWN")


def test_a_rewritten_file_does_not_undo_later_commands(tmp_path):
    conf = tmp_path / "redis.conf"
    conf.write_text("requirepass first\n")
    port = free_ports(1)
    settings = {"cluster_enabled": "yes", "seeds": f"127.0.0.1:{port}"}
    with ServerProcess([*SLOTWISE, "node", str(conf)], tmp_path, port, **settings) as node:
        with node.connect() as run:
            wait_until(lambda: run("AUTH first") == b"OK")
            steps = ["CONFIG SET requirepass second", "ACL SETUSER app on", "CONFIG REWRITE"]
            steps += ["CONFIG SET requirepass third", "ACL DELUSER app"]
            assert list(map(run, steps)) == [b"OK"] * 4 + [1]
        assert "requirepass second" in conf.read_text()
        node.kill()
        node.start()
        assert ask(node, "AUTH third", "ACL USERS") == [b"default"]


@pytest.mark.parametrize("writer", ["operator", "ACL SAVE"])
def test_a_file_that_nodes_share_brings_no_deleted_user_back(tmp_path, writer):
    path = tmp_path / "users.acl"
    path.write_text("")
    with LocalCluster(1, 1, relays=False, aclfile=path) as cluster:
        primary, (replica,) = cluster.primary("k"), cluster.replicas("k")
        for password in ("one", "two"):
            if writer == "operator":
                path.write_text(f"user app on >{password}\n")
                assert ask(primary, "ACL LOAD") == b"OK"
            else:
                assert ask(primary, f"ACL SETUSER app on >{password}", "ACL SAVE") == b"OK"
        assert ask(primary, "ACL DELUSER app") == 1
        cluster.restart(replica)
        cluster.wait_until_ready()
        # A change at the replica waits for any edit that it has to publish.
        for request in ("ACL SETUSER other", "ACL SAVE", "ACL SAVE", "ACL SETUSER other"):
            assert ask(primary if request == "ACL SAVE" else replica, request) == b"OK"
            assert ask(replica, "ACL USERS") == [b"default", b"other"]


def test_acl_load_keeps_a_password_that_the_file_does_not_mention(tmp_path):
    path = tmp_path / "users.acl"
    path.write_text("user old on\n")
    with LocalCluster(2, 0, relays=False, aclfile=path) as cluster:
        assert ask(cluster.proxy, "CONFIG SET requirepass word") == b"OK"
        path.write_text("user new on\n")
        assert ask(cluster.proxy, "AUTH word", "ACL LOAD") == b"OK"
        assert ask(cluster.proxy, "AUTH word", "ACL SETUSER new >later +acl") == b"OK"
        cluster.restart(*cluster.nodes)
        cluster.wait_until_ready()
        for node in cluster.nodes:
            assert error_of(ask(node, "PING")).startswith("NOAUTH")
            assert ask(node, "AUTH new later", "ACL USERS") == [b"default", b"new"]


@pytest.mark.parametrize("content", ["", "[1]", '{"default": 3}', '{"default": ["a", 1]'])
def test_a_damaged_record_of_edits_gets_one_line(tmp_path, content):
    (tmp_path / "configured-users.json").write_text(content)
    command = [*SLOTWISE, "node", "--port", str(free_ports(1)), "--dir", tmp_path]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 1 and "configured-users.json is damaged" in line


def test_old_shards_that_disagree_give_nobody_a_new_right(tmp_path):
    with old_cluster(tmp_path) as cluster:
        assert ask(cluster.proxy, f"AUTH {PASSWORD}", "ACL SETUSER another") == b"OK"
        for process in cluster.processes:
            for login in ("lonely lonely-password", "passwords first", "passwords second"):
                assert error_of(ask(process, f"AUTH {login}")).startswith("WRONGPASS")
            assert ask(process, "AUTH passwords common") == b"OK"
            tried = ["GET common:1", "GET first:1", "SET common:1 v", "DEL second:1"]
            login = f"AUTH {PASSWORD}"
            verdicts = [ask(process, login, f"ACL DRYRUN rights {each}") for each in tried]
            assert [each == b"OK" for each in verdicts] == [True, False, False, False]
        assert ask(cluster.proxy, login, "ACL SETUSER lonely on") == b"OK"
        assert ask(cluster.proxy, "AUTH lonely lonely-password", f"EXISTS {TAGS[0]}old:list") == 1
        logs = "".join(node.log.read_text() for node in cluster.nodes)
        assert "'lonely', 'passwords', 'rights'" in logs


def test_a_login_through_a_proxy_that_was_cut_off_is_judged_again():
    with LocalCluster(1, 2) as cluster, Connection(cluster.proxy.port) as early:
        primary, (other, _) = cluster.primary("k"), cluster.replicas("k")
        assert early("ACL SETUSER app on >old ~* +@all") == early("AUTH app old") == b"OK"
        cluster.partition(primary, cluster.proxy)
        with Connection(cluster.proxy.port) as late:
            assert late("PING") == b"PONG"
            wait_until(lambda: ask(other, "ACL SETUSER app >new <old") == b"OK")
            assert late("AUTH app old") == b"OK"
            cluster.heal()
            assert late.socket.recv(1) == b""
        assert early("PING") == b"PONG"


def test_a_node_that_joins_logs_out_those_whom_the_cluster_would_refuse(tmp_path):
    settings = {"cluster_enabled": "yes", "cluster_secret": "secret"}
    with (
        start_node(tmp_path / "blank", cluster_port=(bus := free_port()), **settings) as blank,
        start_node(
            tmp_path / "a", cluster_port=free_port(), requirepass="one", **settings
        ) as first,
        blank.connect() as guest,
        first.connect() as admin,
    ):
        assert guest("PING") == b"PONG"
        for request in ("AUTH one", "CLUSTER ADDSLOTSRANGE 0 16383", "ACL SETUSER default >two"):
            assert admin(request) == b"OK"
        assert admin(f"CLUSTER MEET 127.0.0.1 {blank.port} {bus}") == b"OK"
        wait_until(lambda: ask(blank, "PING") != b"PONG")
        assert error_of(guest("PING")).startswith("NOAUTH")


def test_the_default_for_channels_is_no_edit_of_the_acl_file(tmp_path):
    path = tmp_path / "users.acl"
    path.write_text("user app on >word\n")
    with start_node(tmp_path / "data", aclfile=path) as node:
        assert ask(node, "CONFIG SET acl-pubsub-default allchannels", "ACL LOAD") == b"OK"
        assert ask(node, "ACL DELUSER app") == 1
        node.kill()
        node.start()
        assert ask(node, "ACL USERS") == [b"default"]
