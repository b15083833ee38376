"""Hosts on a private network, made of real namespaces.

A namespace has no name: a process holds it, and ends when this one does. So runs cannot clash,
nothing is left behind, and the machine's own network is never touched.
"""

import ctypes
import itertools
import os
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

_CLONE_NEWNET = 0x40000000
_PREPARE = """
mount --bind "$1/hosts" /etc/hosts
mount --bind /dev/null /etc/resolv.conf
hostname "$2"
ip link set lo up
nft list ruleset
echo ready
exec cat
"""
_DROP = """table ip cut {
    chain arriving { type filter hook input priority 0; ip saddr { %s } drop; }
}
"""


class Host:
    """Has its own interfaces, host name and /etc/hosts. Other files are the machine's."""

    def __init__(self, name, directory, cleanup):
        self.name = name
        self.address = None
        self.aliases = []
        self._cleanup = cleanup
        holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "sh", "-ec", _PREPARE, "-", directory, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        cleanup.enter_context(holder)
        self.pid = holder.pid
        if (answer := holder.stdout.readline().strip()) != "ready":
            raise OSError(answer)

    def command(self, *arguments):
        """The command line that runs `arguments` on this host, in the same process."""
        enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount"]
        return [*enter, f"--wd={os.getcwd()}", *map(str, arguments)]

    def run(self, *arguments, **options):
        done = subprocess.run(self.command(*arguments), capture_output=True, text=True, **options)
        if done.returncode:
            raise OSError(f"{arguments[0]} failed on {self.name}: {done.stderr}")
        return done.stdout

    def start(self, *arguments, **options):
        """A Popen that is killed with the network at the latest."""
        process = subprocess.Popen(self.command(*arguments), **options)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    @contextmanager
    def inside(self):
        """Sockets that this thread opens meanwhile are this host's for good. Dial addresses:
        names are still looked up as on the machine."""
        with open("/proc/thread-self/ns/net") as home, open(f"/proc/{self.pid}/ns/net") as there:
            _enter(there)
            try:
                yield
            finally:
                _enter(home)


class Network:
    """A context manager, which skips the test where namespaces cannot be made."""

    def __init__(self, directory):
        self.hosts = {}
        self._directory = directory
        self._numbers = itertools.count(1)
        self._cleanup = ExitStack()

    def __enter__(self):
        self.publish_names()
        try:
            self._switch = Host("switch", self._directory, self._cleanup)
            _configure(self._switch, "link add switch type bridge", "link set switch up")
            _configure(self._switch, "link add probe type veth", "link delete probe")
        except OSError as error:
            self._cleanup.close()
            pytest.skip(f"cannot make network namespaces: {error}")
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def add(self, name, *aliases):
        host = self.hosts[name] = Host(name, self._directory, self._cleanup)
        host.aliases = aliases
        port = f"port{len(self.hosts)}"
        _configure(
            self._switch,
            f"link add {port} type veth peer name eth0 netns {host.pid}",
            f"link set {port} master switch up",
        )
        self.readdress(host)
        return host

    def readdress(self, host, is_published=True):
        """Gives the host an address that none has had, and points its names there. Otherwise they
        are stale until `publish_names`."""
        host.address = f"10.77.0.{next(self._numbers)}"
        add = f"address add {host.address}/24 dev eth0"
        _configure(host, "address flush dev eth0", add, "link set eth0 up")
        if is_published:
            self.publish_names()

    def partition(self, *side):
        """Drops every packet between these hosts and the others, at their present addresses."""
        # Dropping on the way out would give the sender an error, so each end drops what arrives.
        for host in self.hosts.values():
            across = [each for each in self.hosts.values() if (each in side) != (host in side)]
            host.run("nft", "-f", "-", input=_DROP % ", ".join(each.address for each in across))

    def heal(self):
        for host in self.hosts.values():
            host.run("nft", "flush", "ruleset")

    def publish_names(self):
        lines = [" ".join([h.address, h.name, *h.aliases]) + "\n" for h in self.hosts.values()]
        # Overwritten in place, as it is mounted, and never empty, as it is being read.
        with open(os.open(self._directory / "hosts", os.O_WRONLY | os.O_CREAT, 0o644), "w") as file:
            file.write("127.0.0.1 localhost\n" + "".join(lines))


def _configure(host, *commands):
    host.run("ip", "-batch", "-", input="\n".join(commands) + "\n")


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot enter the namespace")
