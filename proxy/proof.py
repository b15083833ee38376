"""Proves the cluster's secret on each new connection to a node, before anything else uses it."""

from collections.abc import Callable

from slotwise.cluster.map import ClusterMap
from slotwise.node.access.secret import OPEN_KEY, proxy_proof
from slotwise.node.system.log_throttle import ThrottledLog
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.interfaces import Duplex, Outlet, Receiver
from slotwise.node.wire.reply import encode_request
from slotwise.node.wire.responses import ResponseSplitter, decode

# Connects to a host and port, and later gives the connection, or None if that has failed.
Connect = Callable[[str, int, Callable[[Duplex | None], None]], None]


class Prover:
    def __init__(self, configured: bytes, connect: Connect) -> None:
        self.throttled_log = ThrottledLog()
        self._configured = configured
        self._connect = connect
        # The secret in the map, so a proxy without one still connects once a password is set.
        self._generated = b""
        # The proxy's cluster, once it has one. A node of another is not given its requests.
        self._cluster_id = ""

    def follow(self, cluster: ClusterMap) -> None:
        self._cluster_id, self._generated = cluster.cluster_id, cluster.config.secret

    def dial(
        self, host: str, port: int, receiver: Receiver, opened: Callable[[Outlet], None]
    ) -> None:
        """A `pool.Dial`. If the node refuses, `receiver` is told that the link has closed."""

        def connected(link: Duplex | None) -> None:
            if link is None:
                receiver.closed()
            else:
                link.receiver = _ProofExchange(self, link, receiver, opened)
                link.send(encode_request([b"PROXY", b"CHALLENGE", self._cluster_id.encode()]))

        self._connect(host, port, connected)

    def proofs(self, challenge: bytes) -> list[bytes]:
        keys = [self._configured] if self._configured else [self._generated, OPEN_KEY]
        return [proxy_proof(key, challenge) for key in keys]


class _ProofExchange(Receiver):
    def __init__(
        self, prover: Prover, link: Duplex, receiver: Receiver, opened: Callable[[Outlet], None]
    ) -> None:
        self._prover = prover
        self._link = link
        self._receiver = receiver
        self._opened = opened
        self._splitter = ResponseSplitter()
        self._is_challenged = False

    def received(self, data: bytes) -> None:
        self._splitter.feed(data)
        if (reply := self._splitter.next()) is None:
            return
        answer = decode(reply)
        if not isinstance(answer, bytes):
            reason = answer.message if isinstance(answer, CommandError) else "it is no node"
            if "unknown subcommand 'CHALLENGE'" in reason:
                reason = "it runs release 0.1. Restart the cluster as a whole on one version"
            if not reason.startswith("LOADING"):
                self._prover.throttled_log.log(f"{self._link.peer} refuses this proxy: {reason!a}")
            self._link.abort()
        elif self._is_challenged:
            self._link.receiver = self._receiver
            self._opened(self._link)
        else:
            self._is_challenged = True
            self._link.send(encode_request([b"PROXY", b"PROVE", *self._prover.proofs(answer)]))

    def closed(self) -> None:
        self._receiver.closed()
