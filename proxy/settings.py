"""Settings that only the proxy reads."""

from slotwise.node.config.kinds import Choice, Integer, Text
from slotwise.node.config.settings import Setting
from slotwise.node.config.unsupported import UnsupportedSetting

PIPELINE_ORDER = Setting(
    "pipeline-order",
    Choice("strict", "per-shard"),
    "strict",
    "Whether a pipeline through the proxy takes effect in order across shards, or only in each.",
)
HOLD_TIMEOUT = Setting(
    "proxy-hold-timeout",
    Integer(0, 3_600_000),
    "10000",
    "For how many milliseconds the proxy holds a request that no node can serve.",
)
NODE_LISTENER = Setting(
    "proxy-node-listener",
    Text(),
    "default",
    "The nodes' listener whose addresses the proxy dials.",
    mutable=False,
)
CLIENT_LISTENER = Setting(
    "proxy-client-listener",
    Text(),
    "default",
    "The nodes' listener whose addresses the proxy gives to cluster-aware clients.",
    mutable=False,
)
# Release 0.1 read the map with this login. Configurations that name it still load.
USER = UnsupportedSetting("proxy-user", Text(), "default", "", mutable=False)
PASSWORD = UnsupportedSetting("proxy-password", Text(), "", "", mutable=False, secret=True)

OWN_SETTINGS = {
    setting.name
    for setting in (PIPELINE_ORDER, HOLD_TIMEOUT, NODE_LISTENER, CLIENT_LISTENER, USER, PASSWORD)
}
