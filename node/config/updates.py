"""Where a command's change to users or settings goes."""

from collections.abc import Callable
from dataclasses import dataclass, field

from slotwise.cluster.config import SettingEntry
from slotwise.node.access.permissions import User
from slotwise.node.access.users import Access
from slotwise.node.config.edits import Edits
from slotwise.node.config.overlay import Overlay
from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.seams import Part


@dataclass
class Update:
    # None deletes a user.
    users: dict[str, User | None] = field(default_factory=dict)
    # For those that come from an edited file: the edit's id.
    edits: dict[str, str] = field(default_factory=dict)
    node_settings: dict[str, SettingEntry] = field(default_factory=dict)
    proxy_settings: dict[str, SettingEntry] = field(default_factory=dict)


Submit = Callable[[Client, list[bytes], Update, Callable[[], None]], None]


class Updates(Part):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        # Both are replaced in a cluster node.
        self.overlay = Overlay(engine.config, Edits(), engine.space.now)
        # Makes the update that the request asks for, all or none of it, and then calls the last
        # argument to write the reply. It may park the client, and run the request again.
        self.submit: Submit = self.apply_here

    def apply_here(
        self, client: Client, args: list[bytes], update: Update, done: Callable[[], None]
    ) -> None:
        """Outside a cluster."""
        self.engine.part(Access).change(update.users)
        self.overlay.apply(update.node_settings)
        done()
