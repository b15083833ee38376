import os
import random
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

from slotwise.compare import compare
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.reply import encode_request
from tests.support.local import words
from tests.support.processes import SLOTWISE, ServerProcess, program, wait_until

# To test against another server, such as valkey-server. The load then uses nothing of Redis 8.
SERVER = os.environ.get("REDIS_PEER", "redis-server")
_NEWER = () if SERVER == "redis-server" else ("ARINSERT", "INCREX", "IDMP")


def start_source(directory, **settings):
    defaults = {"save": "", "repl_diskless_sync_delay": 0, "repl_backlog_size": "32mb"}
    return ServerProcess([program(SERVER)], directory, **defaults | settings)


def url(server):
    return f"redis://127.0.0.1:{server.port}"


def ask(server, *parts):
    with server.connect() as run:
        return run(*parts)


def field(server, name):
    lines = ask(server, "INFO").decode().splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)[name]


def replicate(replica, primary):
    ask(replica, "REPLICAOF", "127.0.0.1", primary.port)
    wait_until(lambda: field(replica, "master_link_status") == "up")


class Following:
    """`slotwise import --follow` as a process."""

    def __init__(self, folder, source, target, *options):
        self.log = folder / f"import-{time.monotonic_ns()}.log"
        command = [*SLOTWISE, "import", source, "--follow", "--address", target, *options]
        environment = os.environ | {"TMPDIR": str(folder)}
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.log.read_text())

    def wait_for(self, words, times=1):
        def has_said():
            is_running, said = self.process.poll() is None, self.log.read_text()
            assert is_running or said.count(words) >= times, said
            return said.count(words) >= times

        wait_until(has_said, repr(words))

    def finish(self):
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(60) == 0, self.log.read_text()
        return self.log.read_text()


def mixed_commands(chance):
    """Of every type. Most give another result if they run twice."""
    n, m = chance.randrange(20), chance.randrange(20)
    commands = chance.choice(
        [
            [f"INCR count{n}", f"APPEND text{n} {m}", f"INCRBYFLOAT float{n} 0.1"],
            [f"SET brief{n} 1 PX {m + 1}", f"INCR brief{m}", f"PEXPIRE brief{m} 20"],
            [f"SET long{n} v EX 9000", f"GETEX long{m} EX 8000", f"RENAME long{m} long{n}"],
            [f"RPUSH list{n} {m} x", f"LMOVE list{n} list{m} LEFT RIGHT", f"BLPOP list{n} 1"],
            [f"SADD set{n} {m} a{m}", f"SPOP set{n}", f"SUNIONSTORE set{m} set{m} set{n}"],
            [f"ZINCRBY zset{n} 1.5 {m}", f"ZUNIONSTORE sum{n} 2 zset{n} zset{m}"],
            [f"HINCRBY hash{n} {m} 1", f"HPEXPIRE hash{n} {10**m % 10**7 + 5} FIELDS 1 {m}"],
            [f"XADD log{n} MAXLEN ~ 50 * f {m}", f"XGROUP CREATE log{n} g 0"],
            [f"XREADGROUP GROUP g c{m} COUNT 2 STREAMS log{n} >", f"XAUTOCLAIM log{m} g c 0 0"],
            [f"XADD once{n} IDMP p {m} * f v", f"XADD once{m} IDMPAUTO p MAXLEN 3 * f {n}"],
            [f"XTRIM log{n} MINID ~ 1 LIMIT 9", f"XADD few{n} MAXLEN ~ 0 LIMIT 500 * f v"],
            [f"ARINSERT array{n} {m}", f"HINCRBYFLOAT hash{n} f 0.5", f"INCREX rate{n} EX 9000"],
            [f"PFADD sketch{n} {chance.random()}", f"PFCOUNT sketch{n}", f"SETBIT bits {m} 1"],
            [f"GEOADD places {n} {m} p{n}", f"PUBLISH news {n}", f"COPY list{n} kept{m} REPLACE"],
            ["SELECT 3", f"INCR other{n}", f"MOVE other{m} 4", "SELECT 0"],
            ["MULTI", f"DECRBY account{n} 7", f"INCRBY account{m} 7", "EXEC"],
            [f"EVAL \"redis.call('decr', 'account{n}') redis.call('incr', 'account{m}')\" 0"],
        ]
    )
    return [each for each in commands if not any(word in each for word in _NEWER)]


def run_all(connection, commands):
    connection.write(b"".join(encode_request(words(command)) for command in commands))
    for _ in commands:
        connection.read_raw()


def fill(server, rounds=300):
    chance = random.Random(0)
    with server.connect() as run:
        run_all(run, [command for _ in range(rounds) for command in mixed_commands(chance)])


@contextmanager
def load_on(server):
    done, chance = threading.Event(), random.Random(1)

    def work():
        with suppress(ConnectionError), server.connect() as run:
            while not done.wait(0.002):
                run_all(run, mixed_commands(chance))

    (thread := threading.Thread(target=work)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def await_changes(source, target):
    """Until the target has a write that the source gets now."""
    count = ask(source, "INCR marker")
    assert not isinstance(count, CommandError)
    wait_until(lambda: ask(target, "GET marker") == b"%d" % count, "a change to arrive")


def assert_same(source, target):
    compare(url(source), url(target))
