"""Compares replies: byte for byte, but for what Redis leaves to chance, the clock or its build."""

import re

from tests.conformance.vocabulary import LATER

_AGGREGATES = b"*~%>"
_LONG_NUMBER = re.compile(rb"-?[\d.]{16,}(e[+-]\d+)?")
_SLACK_SECONDS = 100
_STREAM_FACTS = (b"idle", b"inactive", b"radix-tree-keys", b"radix-tree-nodes")


def parse(raw):
    """A (type, content) pair, which unlike `decode` keeps every distinction of the protocol."""
    return _parse_at(raw, 0)[0]


def _parse_at(raw, start):
    end = raw.index(b"\r\n", start)
    kind, line, position = raw[start : start + 1], raw[start + 1 : end], end + 2
    if line == b"-1" and kind in b"$*":
        return (kind + line, b""), position
    if kind in b"$=":
        return (kind, raw[position : position + int(line)]), position + int(line) + 2
    if kind not in _AGGREGATES:
        return (kind, line), position
    items = []
    for _ in range(int(line) * (2 if kind == b"%" else 1)):
        item, position = _parse_at(raw, position)
        items.append(item)
    return (kind, items), position


def agree(command, ours, theirs):
    """Whether two parsed replies to a command say the same."""
    if ours == theirs:
        return True
    if b"-" in (ours[0], theirs[0]):
        return False
    return _rule_of(command)(ours, theirs)


def _leaves_agree(ours, theirs, rule):
    (kind, content), (their_kind, their_content) = ours, theirs
    if kind != their_kind:
        return False
    if not isinstance(content, list):
        return content == their_content or rule(kind, content, their_content)
    return len(content) == len(their_content) and all(
        _leaves_agree(*pair, rule) for pair in zip(content, their_content, strict=True)
    )


def _exactly(ours, theirs):
    """Redis spells a few doubles with more digits than it takes, and keeps -0 in large sets."""

    def same_double(kind, one, other):
        is_long = _LONG_NUMBER.fullmatch(one) and _LONG_NUMBER.fullmatch(other)
        is_same = float(one) == float(other) if is_long else (one, other) == (b"0", b"-0")
        return kind in b"$," and is_same

    return _leaves_agree(ours, theirs, same_double)


def _in_shape(ours, theirs):
    return _leaves_agree(ours, theirs, lambda *_: True)


def _in_type(ours, theirs):
    return ours[0] == theirs[0]


def _in_any_order(width):
    def ordered(reply):
        kind, items = reply
        return kind, sorted(items[at : at + width] for at in range(0, len(items), width))

    return lambda ours, theirs: ordered(ours) == ordered(theirs)


def _as_a_scan(ours, theirs):
    """Where a scan stops is open, but two that are complete must have found the same."""
    (our_cursor, our_items), (cursor, items) = ours[1], theirs[1]
    return not our_cursor == cursor == (b"$", b"0") or _in_any_order(1)(our_items, items)


def _in_time(unit):
    """The two servers ran the request at different moments. A stated time has no such excuse."""

    def near(kind, one, other):
        if kind != b":" or min(int(one), int(other)) <= 0 or 0 <= int(other) / unit - LATER < 9:
            return False
        return abs(int(one) - int(other)) < _SLACK_SECONDS * unit

    return lambda ours, theirs: _leaves_agree(ours, theirs, near)


def _as_stream_facts(ours, theirs):
    def blanked(reply):
        kind, items = reply
        if not isinstance(items, list):
            return reply
        labels = [None] + [content for _, content in items]
        pairs = zip(labels, items, strict=False)
        return kind, [(b":", b"0") if at in _STREAM_FACTS else blanked(item) for at, item in pairs]

    def near(kind, one, other):
        return kind == b":" and int(other) > 10**12 and abs(int(one) - int(other)) < 10**5

    return _leaves_agree(blanked(ours), blanked(theirs), near)


def _as_pending_entries(ours, theirs):
    def without_idle_times(reply):
        return [item[:2] + item[3:] if kind == b"*" else item for kind, item in reply[1]]

    is_summary = not theirs[1] or theirs[1][0][0] == b":"
    return not is_summary and without_idle_times(ours) == without_idle_times(theirs)


def _as_array_facts(ours, theirs):
    """All but the counts and the cursor depend on what Redis has allocated in the past."""
    return ours[1][:8] == theirs[1][:8] and _in_shape(ours, theirs)


def _as_claimed_entries(ours, theirs):
    def without_idle_times(reply):
        kind, items = reply
        if not isinstance(items, list):
            return reply
        if len(items) == 4 and items[2][0] == b":":
            # A released entry has been idle since 1970.
            return kind, [*items[:2], int(items[2][1]) > 10**12, items[3]]
        return kind, [without_idle_times(item) for item in items]

    return without_idle_times(ours) == without_idle_times(theirs)


def _as_an_encoding(ours, theirs):
    """SORT leaves a small sorted set of Redis's in the large form."""
    return (ours[1], theirs[1]) == (b"listpack", b"skiplist")


_RULES = {
    _as_an_encoding: "object|encoding",
    _as_array_facts: "arinfo",
    _in_any_order(1): "keys smembers sinter sunion sdiff hkeys hvals function|list",
    _in_any_order(2): "hgetall config|get",
    _as_a_scan: "scan hscan sscan zscan",
    _in_time(1): "ttl expiretime httl hexpiretime",
    _in_time(1000): "pttl pexpiretime hpttl hpexpiretime",
    _as_stream_facts: "xinfo|stream xinfo|consumers",
    _as_pending_entries: "xpending",
    _as_claimed_entries: "xreadgroup",
    _in_shape: """
        randomkey spop srandmember hrandfield zrandmember acl|genpass time lastsave dump
        function|dump object|idletime object|refcount memory|usage client|id command|count
    """,
    # These describe the server itself.
    _in_type: """
        info lolwut client|info client|list command command|info command|docs
        command|list module|list acl|log slowlog|get slowlog|len latency|doctor latency|histogram
        memory|stats memory|doctor memory|malloc-stats acl|cat
    """,
}
_RULE_BY_NAME = {name: rule for rule, names in _RULES.items() for name in names.split()}


def _rule_of(command):
    return _in_type if command.name.endswith("|help") else _RULE_BY_NAME.get(command.name, _exactly)
