"""Real servers on loopback, and a plain connection that shows replies as they were sent."""

import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

from slotwise.local.ports import claim_free_ports
from slotwise.node.wire.reply import encode_request
from slotwise.node.wire.responses import ResponseSplitter, decode
from tests.support.local import words

SLOTWISE = [sys.executable, "-m", "slotwise"]

_BLOCK = 120
_claims = []
_unused = range(0)


def free_ports(count):
    """The first of `count` consecutive free ports, whose bus ports are free too."""
    global _unused
    if len(_unused) < count:
        first, claim = claim_free_ports("127.0.0.1", _BLOCK)
        _claims.append(claim)
        _unused = range(first, first + _BLOCK)
    first, _unused = _unused[0], _unused[count:]
    return first


def free_port():
    return free_ports(1)


def wait_until(condition, what="the condition", seconds=60):
    """Returns the first true result. A refused or broken connection counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := condition():
                return result
        except ConnectionError:
            pass
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)


def program(name):
    """The path of an outside program. CI must have it; elsewhere the test skips without it."""
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH")
    return path


class Connection:
    def __init__(self, port, timeout=60):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = ResponseSplitter()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()

    def write(self, data):
        self.socket.sendall(data)

    def request(self, *parts):
        self.write(encode_request(words(*parts)))

    def read_raw(self):
        while (reply := self._replies.next()) is None:
            data = self.socket.recv(1 << 16)
            if not data:
                raise ConnectionError("the server closed the connection")
            self._replies.feed(data)
        return reply

    def read(self):
        return decode(self.read_raw())

    def raw(self, *parts):
        self.request(*parts)
        return self.read_raw()

    def __call__(self, *parts):
        return decode(self.raw(*parts))


class ServerProcess:
    """Runs `command --port P --dir D --setting value...` and waits until it answers."""

    def __init__(self, command, directory, port=None, **settings):
        self.port = port or free_port()
        self.directory = directory
        self.log = directory / f"{self.port}.log"
        self.command = [*command, "--port", str(self.port), "--dir", str(directory)]
        for name, value in settings.items():
            self.command += [f"--{name.replace('_', '-')}", str(value)]
        directory.mkdir(parents=True, exist_ok=True)
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)
        try:
            wait_until(self._answers, f"port {self.port} to answer")
        except BaseException:
            self.kill()
            raise

    def connect(self):
        return Connection(self.port)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with self.connect() as connection:
            return not connection.raw("PING").startswith(b"-LOADING")


def start_node(directory, **settings):
    return ServerProcess([*SLOTWISE, "node"], directory, **settings)


def start_redis(directory, **settings):
    return ServerProcess([program("redis-server")], directory, **{"save": "", **settings})
