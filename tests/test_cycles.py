"""Real nodes and a real proxy leave no reference cycle behind, as they never collect old ones."""

import os
import signal
from pathlib import Path

from slotwise.local.cluster import LocalCluster
from slotwise.node.wire.reply import encode_request
from tests.support.local import words
from tests.support.processes import Connection, wait_until

# Each line is a connection, which goes once its first request is answered.
VISITS = """
HELLO 3 | CLIENT SETNAME visitor | MSET a 1 b 2 | MGET a b | LPUSH a wrong | NOSUCH | INFO
PING | WATCH a b | MULTI | INCR a | INCR b | EXEC | WATCH a | MULTI | INCR a
EVAL "redis.call('incr', 'a') return redis.call('hget', 'b', 'wrong')" 0 | SCRIPT FLUSH
FUNCTION LOAD REPLACE "#!lua name=l\\nredis.register_function('f', error)" | FCALL f 1 a
PING | SUBSCRIBE news | PSUBSCRIBE n* | SSUBSCRIBE local
PUBLISH news a | SPUBLISH local b | SCAN 0 | KEYS * | CLIENT LIST | RESET | QUIT
PING | BLPOP x y 0
XADD s * f v | XGROUP CREATE s g 0 | XREADGROUP GROUP g c STREAMS s > | XREAD BLOCK 0 STREAMS s $
HSET h f v | HEXPIRE h 9 FIELDS 1 f | ZADD z 1 m | SADD t m | RPUSH l m | DEL h z t l s
HELLO 3 | CLIENT TRACKING ON | GET a | MONITOR
"""


def visit(port):
    for line in VISITS.strip().splitlines():
        with Connection(port) as connection:
            connection.write(b"".join(encode_request(words(each)) for each in line.split("|")))
            connection.read_raw()
    with Connection(port) as connection:
        connection.write(b"PING\r\nPING\r\n*x\r\n")
        assert [connection.read_raw()[:1] for _ in range(3)] == [b"+", b"+", b"-"]


def take_reports(processes, directory):
    paths = [directory / f"{process.pid}.cycles" for process in processes]
    for process, path in zip(processes, paths, strict=True):
        path.unlink(missing_ok=True)
        process.send(signal.SIGUSR1)
    wait_until(lambda: all(map(Path.exists, paths)), "the reports")
    return {line for path in paths for line in path.read_text().splitlines()}


def test_clients_that_come_and_go_and_a_failover_leave_no_cycles(tmp_path, monkeypatch):
    source = Path(__file__).with_name("support") / "cycles.py"
    hook = f"{source.read_text()}\nreport_on_signal({str(tmp_path)!r})"
    (tmp_path / "sitecustomize.py").write_text(hook)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with LocalCluster(2, 1, relays=False) as cluster:
        take_reports(cluster.processes, tmp_path)
        victim = cluster.primary("a")
        for process in (cluster.proxy, cluster.primary("b")):
            visit(process.port)
        victim.kill()
        visit(cluster.proxy.port)
        victim.start()
        cluster.wait_until_ready()
        survivors = [each for each in cluster.processes if each is not victim]
        assert take_reports(survivors, tmp_path) == set()
