"""Redis's `tls-*` settings."""

from enum import Enum, auto

from slotwise.node.config.general import PORT
from slotwise.node.config.kinds import Choice, Integer, Kind, Text, Words, YesNo
from slotwise.node.config.settings import Config, Setting, T

VERSIONS = ("tlsv1.2", "tlsv1.3")


class Purpose(Enum):
    SERVE_CLIENTS = auto()
    SERVE_NODES = auto()
    DIAL = auto()


class Protocols(Words):
    def parse(self, text: str) -> list[str]:
        if not set(text.lower().split()) <= set(VERSIONS):
            raise ValueError("only TLSv1.2 and TLSv1.3 are supported")
        return text.split()


def _tls(name: str, kind: Kind[T], default: str, summary: str) -> Setting[T]:
    is_secret = name.endswith("-pass")
    return Setting(f"tls-{name}", kind, default, summary, mutable=False, secret=is_secret)


TLS_PORT = _tls("port", Integer(0, 65535), "0", "A port for clients that speak TLS, or 0.")
TLS_CLUSTER = _tls(
    "cluster",
    YesNo(),
    "no",
    "Whether the bus and the proxy's connections to nodes use TLS. On with `port 0` if unstated.",
)
TLS_REPLICATION = _tls("replication", YesNo(), "no", "Turns `tls-cluster` on.")
CERT_FILE = _tls("cert-file", Text(), "", "This process's certificate and its chain, as PEM.")
KEY_FILE = _tls("key-file", Text(), "", "Its private key.")
KEY_PASS = _tls("key-file-pass", Text(), "", "That key's passphrase.")
CLIENT_CERT_FILE = _tls("client-cert-file", Text(), "", "Another certificate, for dialling.")
CLIENT_KEY_FILE = _tls("client-key-file", Text(), "", "Its private key.")
CLIENT_KEY_PASS = _tls("client-key-file-pass", Text(), "", "That key's passphrase.")
CA_FILE = _tls("ca-cert-file", Text(), "", "The authorities that vouch for clients and nodes.")
CA_DIR = _tls("ca-cert-dir", Text(), "", "A folder of them, as `openssl rehash` makes it.")
AUTH_CLIENTS = _tls(
    "auth-clients", Choice("yes", "no", "optional"), "yes", "Whether clients need a certificate."
)
PROTOCOLS = _tls("protocols", Protocols(), "", "`TLSv1.2`, `TLSv1.3`, or empty for both.")
CIPHERS = _tls("ciphers", Text(), "", "OpenSSL's list of ciphers for TLS 1.2.")
PREFER_SERVER_CIPHERS = _tls(
    "prefer-server-ciphers", YesNo(), "no", "Whether the server's order of ciphers counts."
)
DH_PARAMS_FILE = _tls("dh-params-file", Text(), "", "Parameters for the DHE ciphers.")


def is_tls_only(config: Config) -> bool:
    return config[TLS_PORT] != 0 and config[PORT] == 0


def settle_tls_cluster(config: Config) -> None:
    """Turn `tls-cluster` on where it is implied: without a plain port, the bus is encrypted too."""
    if config[TLS_REPLICATION] or (is_tls_only(config) and not config.is_given(TLS_CLUSTER)):
        config[TLS_CLUSTER] = True
