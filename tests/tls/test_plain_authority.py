"""Certificates as most guides make them, which Python 3.13 and later refuse by default."""

import socket
import subprocess
from contextlib import closing

from slotwise.chaos.connection import _tls_context
from slotwise.local.cluster import LocalCluster
from slotwise.primaries import Primaries
from tests.support.processes import program

KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


def test_the_tools_accept_what_the_servers_accept(tmp_path, monkeypatch):
    (tmp_path / "names").write_text("subjectAltName=IP:127.0.0.1")
    for command in (
        f"req -x509 {KEY} -subj /CN=authority -keyout ca.key -out ca.pem",
        f"req {KEY} -subj /CN=server -keyout key.pem -out request",
        "x509 -req -in request -CA ca.pem -CAkey ca.key -extfile names -out cert.pem",
    ):
        words = [program("openssl"), *command.split()]
        subprocess.run(words, cwd=tmp_path, check=True, capture_output=True)
    for name, file in (("CA_CERT", "ca"), ("CERT", "cert"), ("KEY", "key")):
        monkeypatch.setenv(f"SLOTWISE_TLS_{name}_FILE", str(tmp_path / f"{file}.pem"))
    with LocalCluster(1, 0, relays=False) as cluster:
        place = cluster.host, cluster.proxy.port
        with closing(Primaries(cluster.url)) as servers:
            assert servers.server(place).ask(b"PING") == b"PONG"
        with _tls_context(cluster).wrap_socket(socket.create_connection(place)) as secured:
            assert secured.getpeercert()
