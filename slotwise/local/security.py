"""TLS under the launcher: once it has a certificate, every port speaks TLS and only that."""

from slotwise.local.errors import LaunchError
from slotwise.primaries import TLS_LIKE_SERVERS

# redis-py's options, and the settings that they come from.
_OWN_IDENTITY = {
    "ssl_certfile": "tls-cert-file",
    "ssl_keyfile": "tls-key-file",
    "ssl_password": "tls-key-file-pass",
}
_AUTHORITIES = {"ssl_ca_certs": "tls-ca-cert-file", "ssl_ca_path": "tls-ca-cert-dir"}


def uses_tls(settings: dict[str, str]) -> bool:
    return bool(settings.get("tls-cert-file")) or settings.get("tls-port", "0") != "0"


def tls_ports(settings: dict[str, str], port: int) -> dict[str, str]:
    """The settings that put a process's TLS port at `port`."""
    if not uses_tls(settings):
        return {}
    if settings.get("tls-port", "0") != "0" or settings.get("tls-cluster", "yes") != "yes":
        raise LaunchError(
            "with tls-cert-file every port speaks TLS, so leave out tls-port and tls-cluster"
        )
    return {"port": "0", "tls-port": str(port)}


def client_options(settings: dict[str, str]) -> dict[str, object]:
    """TLS options for redis-py, with the same certificate that the proxy presents."""
    if not uses_tls(settings):
        return {}
    prefix = "tls-client-" if settings.get("tls-client-cert-file") else "tls-"
    names = {option: name.replace("tls-", prefix) for option, name in _OWN_IDENTITY.items()}
    files = {option: settings.get(name) or None for option, name in (names | _AUTHORITIES).items()}
    return {"ssl": True, "ssl_check_hostname": False, **files, **TLS_LIKE_SERVERS}
