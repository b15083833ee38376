"""Real processes and real files."""

import contextlib
import resource
import subprocess
from random import Random

import pytest

from slotwise.check import check
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.reply import encode_request
from tests.support.processes import SLOTWISE, free_port, start_node, wait_until

TRANSFER = b"".join(
    map(
        encode_request,
        [[b"MULTI"], [b"INCR", b"a"], [b"SET", b"pad", bytes(3000)], [b"INCR", b"b"], [b"EXEC"]],
    )
)


def run_node(directory):
    command = [*SLOTWISE, "node", "--dir", directory, "--port", str(free_port())]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_a_kill_under_load_loses_no_answered_write(tmp_path, durability):
    random = Random()
    with start_node(tmp_path, durability=durability, auto_aof_rewrite_min_size="200kb") as node:
        for _ in range(2):
            with contextlib.ExitStack() as stack:
                clients = [stack.enter_context(node.connect()) for _ in range(8)]
                for client in clients:
                    client.write(TRANSFER * 4)
                for turn in range(random.randrange(1, 400)):
                    client = clients[turn % 8]
                    answered = [client.read() for _ in range(5)][4][0]
                    client.write(TRANSFER)
                node.kill()
            node.start()
            with node.connect() as client:
                assert int(client("GET a")) == int(client("GET b")) >= answered


def test_a_file_size_limit_refuses_writes_until_it_is_lifted(tmp_path):
    with start_node(tmp_path) as node, node.connect() as client:
        _, hard = resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (100_000, hard))
        count = 0
        while not isinstance(reply := client("SET", count, "v" * 30_000), CommandError):
            count += 1
        assert reply.message.startswith("MISCONF")
        wait_until(lambda: client("DBSIZE") == count)
        resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (hard, hard))
        wait_until(lambda: client.raw("SET after 1") == b"+OK\r\n")
        node.kill()
        node.start()
        with node.connect() as client:
            assert client("DBSIZE") == count + 1


def test_lock_shutdown_damage_and_repair(tmp_path, capsys):
    with start_node(tmp_path, appendfsync="no") as node, node.connect() as client:
        client("SET first 1"), client("SET second 2")
        assert "is in use" in run_node(tmp_path).stderr
        with pytest.raises(SystemExit):
            check(tmp_path, repair=True)
        node.process.terminate()
        assert node.process.wait() == 0
    check(tmp_path)
    assert "holds 2 keys" in capsys.readouterr().out

    (segment,) = tmp_path.glob("*.aof")
    damaged = segment.read_bytes().replace(b"second", b"sec0nd")
    segment.write_bytes(damaged)
    refused = run_node(tmp_path)
    assert refused.returncode == 1
    assert f"{segment} at offset" in refused.stderr
    with pytest.raises(SystemExit):
        check(tmp_path)
    assert "--repair" in capsys.readouterr().out
    assert segment.read_bytes() == damaged

    check(tmp_path, repair=True)
    assert "holds 1 keys" in capsys.readouterr().out
    assert [copy.read_bytes() for copy in tmp_path.glob("before-repair-*/*")] == [damaged]
