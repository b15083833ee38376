"""The users and settings of the whole cluster: one versioned value inside the map.

Names, rules and values are bytes, as clients may send any. Passwords appear only as hashes.
"""

from typing import Annotated, Final

from msgspec import Meta, Struct
from msgspec.structs import replace

Number = Annotated[int, Meta(ge=0, le=2**62)]

_RECENT_CHANGES: Final = 64


class UserEntry(Struct, frozen=True, omit_defaults=True):
    # Empty for a deleted user, which is kept only to remember `edit` and `configured`.
    rules: tuple[bytes, ...]
    # In Unix milliseconds. An edit of a node's configuration wins if it is later.
    changed_at: Number = 0
    # The version that created it: a user that is deleted and made again is another user. It is 0
    # for those that all shards had alike.
    created: Number = 0
    # The id of the last edit that was applied, so that other nodes do not apply it again.
    edit: str = ""
    # The digest of its definition in the file that was last edited, loaded or saved. A node that
    # finds this one in its own file has nothing new, whichever versions it has skipped.
    configured: str = ""


class SettingEntry(Struct, frozen=True):
    value: bytes
    # What the configuration said where the command ran, as a digest.
    configured: str
    changed_at: Number = 0


class ClusterConfig(Struct, frozen=True, omit_defaults=True):
    # Raised by one with every change.
    version: Number = 0
    # Empty until the shards have agreed on them. After that it always has the default user.
    users: dict[bytes, UserEntry] = {}
    # Until then: the users that each shard's primary had, by the shard's id.
    reports: dict[str, dict[bytes, UserEntry]] = {}
    # The `changed_at` of every user that has no entry.
    absent_since: Number = 0
    # By name, oldest change first, as one setting may change another.
    node_settings: dict[str, SettingEntry] = {}
    proxy_settings: dict[str, SettingEntry] = {}
    # Generated with the first users. It is the cluster's secret where none is configured.
    secret: bytes = b""
    # The ids of the latest changes, by which their proposers learn the outcome.
    recent: tuple[Number, ...] = ()
    # When each of those was proposed, in Unix milliseconds.
    recent_times: tuple[Number, ...] = ()

    def next_version(self, change: int, now: int) -> "ClusterConfig":
        recent, times = (*self.recent, change), (*self.recent_times, now)
        return replace(
            self,
            version=self.version + 1,
            recent=recent[-_RECENT_CHANGES:],
            recent_times=times[-_RECENT_CHANGES:],
        )

    def outdated_at(self, old: "ClusterConfig") -> int:
        """When an earlier version ceased to be current, so that logins judged by it since then must
        be judged again. 0 if that is forgotten, or if it lacked the cluster's users."""
        age = self.version - old.version
        return self.recent_times[-age] if old.users and 0 < age <= len(self.recent_times) else 0

    def has_applied(self, proposed: "ClusterConfig") -> bool | None:
        """Whether this version or an earlier one was `proposed`. None if that is forgotten."""
        age = self.version - proposed.version
        return self.recent[-1 - age] == proposed.recent[-1] if age < len(self.recent) else None
