"""The setting that turns the HTTP port on."""

from slotwise.node.config.kinds import Integer
from slotwise.node.config.settings import Setting

METRICS_PORT = Setting(
    "metrics-port",
    Integer(0, 65535),
    "0",
    "An HTTP port, with no password, for `/metrics`, `/live` and `/ready`. 0 for none.",
    mutable=False,
)
