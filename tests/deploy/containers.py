"""What a container engine does for a service, as far as Slotwise can tell."""

import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import slotwise

ROOT = Path(__file__).parents[2]
# Mount points are made in a private copy of this folder, so the machine's own is not touched.
_MOUNTS = "/var/lib"
WORKDIR = "/var/lib/slotwise/data"


class Container:
    """A host of the network, with the image's `slotwise` command and the given volumes."""

    def __init__(self, host, folder, environment, mounts):
        self.host = host
        self.log = folder / f"{host.name}.log"
        self.process = None
        (folder / "bin").mkdir(exist_ok=True)
        shutil.copyfile(ROOT / "deploy/entrypoint.sh", folder / "bin/slotwise")
        (folder / "bin/slotwise").chmod(0o755)
        self.environment = {
            "PATH": f"{folder}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(Path(slotwise.__file__).parents[1]),
            **environment,
        }
        host.run("mount", "-t", "tmpfs", "none", _MOUNTS)
        host.run("mkdir", "--parents", WORKDIR)
        for target, volume in mounts.items():
            assert target.startswith(f"{_MOUNTS}/")
            (folder / volume).mkdir(exist_ok=True)
            host.run("mount", "--bind", "-o", "X-mount.mkdir", folder / volume, target)

    def start(self, arguments):
        with self.log.open("ab") as log:
            options = {"env": self.environment, "stdout": log, "stderr": log}
            self.process = self.host.start("env", "-C", WORKDIR, "slotwise", *arguments, **options)

    def execute(self, *command):
        """As `docker exec`."""
        line = self.host.command(*command)
        return subprocess.run(line, env=self.environment, capture_output=True, text=True)

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def published(outside, address, host, port):
    """Passes connections to `address` on one host to a port of another, wherever that is now."""
    with outside.inside():
        listener = socket.create_server(address)
        # A thread stays in the namespace that it was started in.
        threading.Thread(target=_accept, args=(listener, host, port), daemon=True).start()
    with listener:
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def _accept(listener, host, port):
    with suppress(OSError):
        while True:
            near = listener.accept()[0]
            threading.Thread(target=_forward, args=(near, host.address, port), daemon=True).start()


def _forward(near, address, port):
    with near, suppress(OSError), socket.create_connection((address, port)) as far:
        back = threading.Thread(target=_copy, args=(far, near), daemon=True)
        back.start()
        _copy(near, far)
        back.join()


def _copy(source, target):
    with suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
