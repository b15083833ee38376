"""The interface by which ACL and CONFIG commands apply changes, to one node or to the cluster."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from slotwise.cluster.config import SettingEntry
from slotwise.node.access.permissions import User
from slotwise.node.access.users import Access
from slotwise.node.config.overlay import Overlay
from slotwise.node.engine.client import Client


@dataclass
class Update:
    # None deletes a user.
    users: dict[str, User | None] = field(default_factory=dict)
    # For those that come from an edited file: the edit's id.
    edits: dict[str, str] = field(default_factory=dict)
    # What a file that was edited, loaded or saved now defines, as `UserEntry.configured`.
    configured: dict[str, str] = field(default_factory=dict)
    node_settings: dict[str, SettingEntry] = field(default_factory=dict)
    proxy_settings: dict[str, SettingEntry] = field(default_factory=dict)


class Updates(Protocol):
    def submit(
        self, client: Client, args: list[bytes], update: Update, done: Callable[[], None]
    ) -> None:
        """Makes the update that the request asks for, all or none of it, and then calls `done` to
        write the reply. It may park the client, and run the request again."""


class LocalUpdates:
    """Outside a cluster."""

    def __init__(self, access: Access, overlay: Overlay) -> None:
        self._access = access
        self._overlay = overlay

    def submit(
        self, client: Client, args: list[bytes], update: Update, done: Callable[[], None]
    ) -> None:
        self._access.change(update.users)
        self._overlay.apply(update.node_settings)
        done()
