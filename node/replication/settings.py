"""Settings of replication."""

from slotwise.node.config.kinds import Integer
from slotwise.node.config.settings import Setting

MIN_REPLICAS = Setting(
    "min-replicas-to-write",
    Integer(0, 2**31 - 1),
    "0",
    "A primary with fewer replicas in sync refuses writes.",
    aliases=("min-slaves-to-write",),
)

TOO_FEW_REPLICAS = "NOREPLICAS Not enough good replicas to write."
