"""The cluster's secret, and a proxy's proof of it."""

import hmac
import os
from pathlib import Path
from typing import Final

from slotwise.node.config.kinds import Text
from slotwise.node.config.settings import Config, ConfigError, Setting

OPEN_KEY: Final = b""


def configured_secret(config: Config) -> bytes:
    """Empty if there is none. Raises ConfigError."""
    if not config[SECRET_FILE]:
        return os.fsencode(config[SECRET])
    path = Path(config[SECRET_FILE])
    try:
        secret = path.read_bytes().strip()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if not secret:
        raise ConfigError(f"{path} holds no secret")
    return secret


def proxy_proof(key: bytes, challenge: bytes) -> bytes:
    """The prefix keeps a proxy's proof from being valid on the cluster bus."""
    return hmac.digest(key, b"proxy" + challenge, "sha256")


SECRET = Setting(
    "cluster-secret",
    Text(),
    "",
    "What nodes and proxies prove to each other.",
    mutable=False,
    secret=True,
)
SECRET_FILE = Setting(
    "cluster-secret-file", Text(), "", "A file that holds the cluster's secret.", mutable=False
)
