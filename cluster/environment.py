"""Everything that the control plane needs from outside. A node and a simulator each supply it."""

from collections.abc import Callable
from typing import Protocol

from slotwise.cluster.map import Address, ClusterMap, Member
from slotwise.cluster.messages import Envelope
from slotwise.cluster.state import SavedState


class ControlPeerLink(Protocol):
    """An ordered connection to a peer that has proved the cluster's secret."""

    def send(self, envelope: Envelope) -> None: ...

    def close(self) -> None:
        """The control plane expects no `link_down` for a link that it closed, and ignores one."""


class Environment(Protocol):
    """No method calls back into `Control` before it returns, except that `map_changed` may."""

    def now(self) -> float:
        """Monotonic seconds."""

    def set_timer(self, when: float) -> None:
        """Call `Control.tick` at that time. Replaces the previous timer."""

    def dial(self, address: Address) -> None:
        """Must end, within about a node timeout, in `Control.link_up` or `Control.dial_failed`."""

    def save(self, state: SavedState) -> None:
        """Replace the stored state atomically, then call `Control.saved`. One runs at a time."""

    def check_in(self, watchers: list[Member], is_linked: Callable[[str], bool]) -> None:
        """Comes at least once a heartbeat. While it is overdue and the node is at work, each of
        these must get `Control.vouched` once a heartbeat, up to `MOST_VOUCHES` times."""

    def map_changed(self, cluster: ClusterMap) -> None:
        """A newer committed map. Epochs may be skipped."""

    def log(self, line: str) -> None: ...
