"""Turns the settings into SSL contexts, and again whenever their files change."""

import logging
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from slotwise.node.config.settings import Config, ConfigError, Setting
from slotwise.node.network.tls import settings
from slotwise.node.network.tls.settings import Purpose

log = logging.getLogger(__name__)

_VERSIONS = dict(
    zip(settings.VERSIONS, (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3), strict=True)
)
_CLIENT_CHECKS = {"yes": ssl.CERT_REQUIRED, "optional": ssl.CERT_OPTIONAL, "no": ssl.CERT_NONE}
_OWN = settings.CERT_FILE, settings.KEY_FILE, settings.KEY_PASS
_FOR_DIALLING = settings.CLIENT_CERT_FILE, settings.CLIENT_KEY_FILE, settings.CLIENT_KEY_PASS
_FILES = (*_OWN[:2], *_FOR_DIALLING[:2], settings.CA_FILE, settings.CA_DIR)


class TlsContext:
    def __init__(self, config: Config, purpose: Purpose) -> None:
        """Raises ConfigError."""
        self._config = config
        self._purpose = purpose
        self._stamps = self._read_stamps()
        self._context = _build(config, purpose)

    def current(self) -> ssl.SSLContext:
        """Files that do not fit together, as in the middle of a renewal, change nothing."""
        if (stamps := self._read_stamps()) != self._stamps:
            self._stamps = stamps
            try:
                self._context = _build(self._config, self._purpose)
                log.info("Loaded the changed TLS files")
            except ConfigError as error:
                log.warning("Keeping the old TLS files: %s", error)
        return self._context

    def _read_stamps(self) -> list[object]:
        return [_stamp(path) for setting in _FILES if (path := self._config[setting])]


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


def _build(config: Config, purpose: Purpose) -> ssl.SSLContext:
    if purpose is Purpose.DIAL:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # Nodes are dialled at whatever address they have today. The authority vouches for them.
        context.check_hostname = False
        identity = _FOR_DIALLING if config[settings.CLIENT_CERT_FILE] else _OWN
        if config[identity[0]]:
            _load_identity(context, config, *identity)
    else:
        context = _server_context(config)
        check = config[settings.AUTH_CLIENTS] if purpose is Purpose.SERVE_CLIENTS else "yes"
        context.verify_mode = _CLIENT_CHECKS[check]
    if context.verify_mode != ssl.CERT_NONE:
        _load_authorities(context, config)
    _choose_protocols(context, config)
    return context


def _server_context(config: Config) -> ssl.SSLContext:
    if not config[settings.CERT_FILE]:
        raise ConfigError("TLS needs tls-cert-file and tls-key-file")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _load_identity(context, config, *_OWN)
    if not config[settings.PREFER_SERVER_CIPHERS]:
        context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
    if config[settings.DH_PARAMS_FILE]:
        with _blamed_on(config, settings.DH_PARAMS_FILE):
            context.load_dh_params(config[settings.DH_PARAMS_FILE])
    return context


def _load_identity(
    context: ssl.SSLContext,
    config: Config,
    certificate: Setting[str],
    key: Setting[str],
    passphrase: Setting[str],
) -> None:
    with _blamed_on(config, certificate, key):
        # An empty passphrase, unlike none, keeps OpenSSL from asking at the terminal.
        secret = os.fsencode(config[passphrase])
        context.load_cert_chain(config[certificate], config[key] or None, secret)


def _load_authorities(context: ssl.SSLContext, config: Config) -> None:
    file, folder = config[settings.CA_FILE], config[settings.CA_DIR]
    if not file and not folder:
        raise ConfigError(
            "tls-auth-clients and tls-cluster need tls-ca-cert-file or tls-ca-cert-dir"
        )
    with _blamed_on(config, settings.CA_FILE, settings.CA_DIR):
        if folder:
            os.listdir(folder)  # OpenSSL would not look until the first handshake.
        context.load_verify_locations(file or None, folder or None)


def _choose_protocols(context: ssl.SSLContext, config: Config) -> None:
    versions = [_VERSIONS[name.lower()] for name in config[settings.PROTOCOLS] or _VERSIONS]
    context.minimum_version, context.maximum_version = min(versions), max(versions)
    context.options |= ssl.OP_NO_RENEGOTIATION
    if config[settings.CIPHERS]:
        with _blamed_on(config, settings.CIPHERS):
            context.set_ciphers(config[settings.CIPHERS])


@contextmanager
def _blamed_on(config: Config, *suspects: Setting[str]) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        names = " with ".join(f"{each.name} {config[each]}" for each in suspects if config[each])
        raise ConfigError(f"cannot use {names}: {explain(error)}") from None


def explain(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is refused: {error.verify_message}"
    if isinstance(error, ssl.SSLError):
        reason = getattr(error, "reason", None) or "wrong format or passphrase"
        return reason.lower().replace("_", " ")
    return (isinstance(error, OSError) and error.strerror) or str(error)
