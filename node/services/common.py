"""The services that a proxy has too, as it runs some of a node's handlers itself."""

from dataclasses import dataclass

from slotwise.node.clients.limits import ClientLimits
from slotwise.node.clients.pause import Pause
from slotwise.node.config.overlay import Overlay
from slotwise.node.engine.engine import Engine
from slotwise.node.pubsub.broker import Broker
from slotwise.node.pubsub.tracking import Tracking


@dataclass
class CommonServices:
    engine: Engine
    overlay: Overlay
    limits: ClientLimits
    pause: Pause
    broker: Broker
    tracking: Tracking
