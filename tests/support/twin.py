"""Sends the same commands to Slotwise and to a real Redis, and compares the replies."""

from slotwise.node.wire.responses import decode
from tests.support.local import words


class Twin:
    def __init__(self, ours, redis):
        self.ours = ours
        self.redis = redis

    def same(self, *parts):
        """The replies must match byte for byte. Returns the decoded reply."""
        ours, theirs = self.ours.raw(*parts), self.redis.raw(*parts)
        assert ours == theirs, words(*parts)
        return decode(ours)

    def same_items(self, *parts):
        """For an array or map whose order Redis leaves open."""
        ours, theirs = self.ours.raw(*parts), self.redis.raw(*parts)
        assert sorted(ours.split(b"\r\n")) == sorted(theirs.split(b"\r\n")), words(*parts)
        return decode(ours)

    def script(self, lines):
        """`same` for each line."""
        for line in lines.strip().splitlines():
            if line.strip():
                self.same(line)
