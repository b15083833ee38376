"""A partition made by the kernel, with no relay."""

import subprocess
from contextlib import ExitStack

from slotwise.node.wire.errors import CommandError
from tests.support.namespaces import Network
from tests.support.processes import SLOTWISE, Connection, wait_until

NAMES = ("one", "two", "three")
PORT = 7000


def start_node(host, directory):
    directory.mkdir()
    settings = {
        "port": PORT,
        "bind": "0.0.0.0",
        "dir": directory,
        "cluster-enabled": "yes",
        "cluster-secret": "shared",
        "cluster-node-timeout": 500,
        "seeds": ",".join(f"{name}:{PORT}" for name in NAMES),
    }
    options = [f"--{name}={value}" for name, value in settings.items()]
    host.start(*SLOTWISE, "node", *options, stdin=subprocess.DEVNULL)


def connect(host):
    with host.inside():
        return Connection(PORT)


def ask(host, *request):
    with connect(host) as connection:
        return connection(*request)


def serving(hosts, *write):
    return next((host for host in hosts if not isinstance(ask(host, *write), CommandError)), None)


def is_whole(host):
    return str(ask(host, "CLUSTER SHARDS")).count("online") == len(NAMES)


def test_a_primary_cut_off_with_its_clients_answers_no_write_and_no_stale_read(tmp_path):
    with Network(tmp_path) as network, ExitStack() as cleanup:
        hosts = [network.add(name) for name in NAMES]
        for host in hosts:
            start_node(host, tmp_path / host.name)
        wait_until(lambda: all(map(is_whole, hosts)), "the cluster to form")
        old = wait_until(lambda: serving(hosts, "RPUSH list before"))
        writer, reader = (cleanup.enter_context(connect(old)) for _ in range(2))
        others = [host for host in hosts if host is not old]

        network.partition(old)
        writer.request("RPUSH list trapped")
        new = wait_until(lambda: serving(others, "RPUSH list after"), "a new primary")
        reader.request("LRANGE list 0 -1")
        assert isinstance(writer.read(), CommandError)
        assert isinstance(reader.read(), CommandError)

        network.heal()
        wait_until(lambda: ask(old, "ROLE")[0] == b"slave" and is_whole(old), "it to rejoin")
        assert ask(new, "LRANGE list 0 -1") == [b"before", b"after"]
        copy = cleanup.enter_context(connect(old))
        assert copy("READONLY") == b"OK"
        assert copy("LRANGE list 0 -1") == [b"before", b"after"]
