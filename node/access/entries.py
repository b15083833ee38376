"""Converts between ACL users and their entries in the cluster map."""

from msgspec.structs import replace

from slotwise.cluster.config import ClusterConfig, UserEntry
from slotwise.node.access.intersection import intersect_users
from slotwise.node.access.permissions import User
from slotwise.node.access.rules import build_user, rules_of
from slotwise.node.wire.errors import encoded, text

# In place of a digest, for a user that a file has ceased to define.
REMOVED = "removed"


def stored_rules(user: User | None) -> tuple[bytes, ...]:
    return () if user is None else tuple(map(encoded, rules_of(user)))


def user_of(name: bytes, entry: UserEntry | None) -> User | None:
    return build_user(text(name), [*map(text, entry.rules)]) if entry and entry.rules else None


def changed_at(config: ClusterConfig, name: str) -> int:
    entry = config.users.get(encoded(name))
    return entry.changed_at if entry else config.absent_since


def is_same_user(old: ClusterConfig, new: ClusterConfig, name: str) -> bool:
    """Whether a client that logged in under the old version is still logged in under the new."""
    before, after = old.users.get(encoded(name)), new.users.get(encoded(name))
    if after is None or not after.rules:
        return not new.users
    if not old.users:
        return after.created == 0
    return before is None or not before.rules or before.created == after.created


def accepts_login(config: ClusterConfig, name: bytes, digest: bytes) -> bool:
    """`digest` is the password's hash. While the map has no users, it cannot object."""
    rules = config.users.get(name, UserEntry(())).rules
    return not config.users or (b"on" in rules and (b"nopass" in rules or b"#" + digest in rules))


def with_users(
    config: ClusterConfig, users: dict[str, User | None], edits: dict[str, str], now: int
) -> ClusterConfig:
    """The next version of `config`, with these users changed. `edits` has, by user, the id of the
    configuration edit that caused the change."""
    entries, absent_since = dict(config.users), config.absent_since
    for name, user in users.items():
        old = entries.pop(encoded(name), UserEntry(()))
        edit = edits.get(name, old.edit)
        when = max(now, changed_at(config, name) + 1)
        if user is None and not (edit or old.configured):
            absent_since = max(absent_since, when)
        else:
            created = old.created if old.rules else config.version + 1
            entries[encoded(name)] = UserEntry(
                stored_rules(user), when, created, edit, old.configured
            )
    return replace(config, users=entries, absent_since=absent_since)


def with_configured(config: ClusterConfig, digests: dict[str, str], now: int) -> ClusterConfig:
    """Records these as the users' definitions in the file. An empty digest forgets that. It counts
    as a change, so that no edit which matched the old digest becomes new again."""
    entries, absent_since = dict(config.users), config.absent_since
    for name, digest in digests.items():
        old = entries.pop(encoded(name), UserEntry((), config.absent_since))
        when = max(now, old.changed_at)
        if old.rules or old.edit or digest:
            entries[encoded(name)] = replace(old, configured=digest, changed_at=when)
        else:
            absent_since = max(absent_since, when)
    return replace(config, users=entries, absent_since=absent_since)


def agreed_users(
    reports: list[dict[bytes, UserEntry]], now: int
) -> tuple[dict[bytes, UserEntry], list[str]]:
    """Merges the shards' users into the cluster's first set. Also returns the names of those on
    which the shards differ."""
    entries, disputed = {}, []
    for name in sorted({name for report in reports for name in report}):
        versions = {report[name].rules if name in report else () for report in reports}
        if len(versions) > 1:
            disputed.append(text(name))
        user = intersect_users([user_of(name, UserEntry(rules)) for rules in sorted(versions)])
        edit = max(report[name].edit for report in reports if name in report)
        entries[name] = UserEntry(stored_rules(user), now, int(len(versions) > 1), edit)
    return entries, disputed
