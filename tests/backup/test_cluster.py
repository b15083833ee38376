"""Backups of real processes. BACKUP_ROUNDS=5 repeats the faults, and adds resizes and many
chains."""

import os
import re
import subprocess
import sys
import time

import pytest

from slotwise import LocalCluster
from slotwise.backup.command import backup
from slotwise.backup.restore import restore
from slotwise.backup.times import now, parse_moment, show
from slotwise.resize import add_shard, remove_shard
from tests.backup.bank import Bank
from tests.inbound.support import Following, ask, url
from tests.support.processes import SLOTWISE, Connection, start_node, wait_until

ROUNDS = int(os.environ.get("BACKUP_ROUNDS", "0"))
LIBRARY = "#!lua name=mine\nredis.register_function('answer', function() return 42 end)"
# The command, but quick to take a new snapshot.
EAGER = [
    sys.executable,
    "-c",
    "from slotwise import __main__; from slotwise.backup import follow; "
    "follow._LEAST_CHANGES_BYTES = 150_000; __main__.main()",
]


class Backup(Following):
    def __init__(self, directory, address, *options):
        self.log = directory.parent / f"backup-{time.monotonic_ns()}.log"
        program = EAGER if ROUNDS else SLOTWISE
        command = [*program, "backup", directory, "--follow", "--address", address, *options]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)


@pytest.fixture
def spare(tmp_path):
    with start_node(tmp_path / "spare") as node:
        yield node


def resize(cluster, address):
    nodes = [cluster.add_node(joins=False) for _ in range(2)]
    for node in nodes:
        wait_until(lambda node=node: cluster_answers(node))
    add_shard(*(f"127.0.0.1:{node.port}" for node in nodes), address=address)
    remove_shard(f"127.0.0.1:{cluster.primary('account0').port}", address=address)


def cluster_answers(node):
    try:
        with Connection(node.port) as run:
            return run("PING") == b"PONG"
    except OSError:
        return False


@pytest.mark.timeout(120 + 300 * ROUNDS)
def test_any_moment_of_a_bank_is_restored_whole(tmp_path, spare, capsys):
    directory = tmp_path / "backup"
    with LocalCluster(3 if ROUNDS else 2, 1, relays=False) as cluster:
        address, bank = cluster.url, Bank(cluster.proxy.port)
        with Connection(cluster.proxy.port) as run:
            with bank.running():
                with Backup(directory, address) as first:
                    first.wait_for("in sync")
                    since = now()
                    run("FUNCTION", "LOAD", LIBRARY)
                    run("ACL SETUSER clerk on >secret ~account* +get")
                    run("CONFIG SET slowlog-max-len 77")
                    bank.await_transfers()
                for number in range(max(ROUNDS, 1)):
                    bank.await_transfers()
                    with Backup(directory, address) as later:
                        later.wait_for("in sync")
                        cluster.kill(victim := cluster.primary(f"account{number}"))
                        bank.await_transfers()
                        if ROUNDS:
                            cluster.restart(victim)
                            wait_until(lambda k=f"account{number}": cluster.replicas(k))
                            resize(cluster, address)
                            bank.await_transfers(300)
            with Backup(directory, address) as last:
                last.wait_for("in sync")
                run("FLUSHALL"), run("FUNCTION FLUSH"), run("ACL DELUSER clerk")
                run("CONFIG SET slowlog-max-len 5"), run("SET after 1")
                last.finish()
            capsys.readouterr()
            backup(directory, list_=True, match="flushall")
            listed = capsys.readouterr().out
            assert listed.count("Covered") == 1, listed
            assert (listed.count(".rdb") > 1) == bool(ROUNDS)
            mistake = re.search(r"^(\S+) db 0 FLUSHALL", listed, re.MULTILINE)[1]
            with pytest.raises(SystemExit, match="the target has 1 key; --flush"):
                restore(directory, until=mistake, address=address)
            with pytest.raises(SystemExit, match="is not covered"):
                restore(directory, until=show(now()), address=address, flush=True)
            assert run("GET after") == b"1"
            restore(directory, until=mistake, address=address, flush=True)
            bank.check(run, parse_moment(mistake))
            assert run("LLEN ledger0") == len(bank.tellers[0].answered)
            assert run("GET after") is None and run("FCALL answer 0") == 42
            assert run("CONFIG GET slowlog-max-len")[1] == b"77"
            assert run("AUTH clerk secret") == b"OK"
    with spare.connect() as run:
        for moment in bank.random_moments(5 + 40 * ROUNDS, since):
            restore(directory, until=show(moment), address=url(spare), flush=True, data_only=True)
            bank.check(run, moment)
        assert run("ACL USERS") == [b"default"]


def test_chains_follow_one_another_and_a_gap_is_reported(tmp_path, spare, real_node, capsys):
    directory = tmp_path / "backup"
    ask(spare, "SET k once")
    backup(directory, address=url(spare))
    assert directory.stat().st_mode & 0o777 == 0o700
    with Backup(directory, url(spare), "--keep", "1s") as following:
        following.wait_for("in sync")
        with pytest.raises(SystemExit, match="in use by another process"):
            backup(directory, address=url(spare))
        wait_until(lambda: not (directory / "000002.rdb").exists(), "a chain to be deleted")
        assert following.finish().count("Gap") == 1
    # Another node's log does not continue this one's.
    with Backup(directory, url(real_node)) as following:
        following.wait_for("in sync")
        assert "Gap" in following.finish()
    capsys.readouterr()
    backup(directory, list_=True)
    before_gap = re.search(r"Gap: (\S+)", listed := capsys.readouterr().out)[1]
    assert listed.count("Covered") == 2
    restore(directory, until=before_gap, address=url(spare), flush=True)
    assert ask(spare, "GET k") == b"once"
