"""Sends requests to Slotwise and to a real Redis, and compares the replies and the data."""

from slotwise.node.commands import table
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.reply import encode_request
from slotwise.node.wire.responses import decode
from tests.conformance.replies import agree, parse
from tests.conformance.requests import Requests
from tests.conformance.scope import is_named
from tests.conformance.vocabulary import SETUP
from tests.support.local import words

_RESET = """
    UNWATCH
    SELECT 0
    FLUSHALL
    SCRIPT FLUSH
    FUNCTION FLUSH
    CLIENT SETNAME ""
"""
_READERS = {
    b"none": [],
    b"string": ["GET"],
    b"list": ["LRANGE", 0, -1],
    b"array": ["ARSCAN", 0, 2**64 - 2],
    b"set": ["SMEMBERS"],
    b"hash": ["HGETALL"],
    b"zset": ["ZRANGE", 0, -1, "WITHSCORES"],
    b"stream": ["XINFO STREAM", "FULL", "COUNT", 0],
}
_RELAY = b"return redis.pcall(unpack(ARGV))"
_UNKNOWN = table.named(b"echo")


def command_of(request):
    try:
        return table.lookup(request)
    except CommandError:
        return _UNKNOWN


def keys_of(request):
    command = command_of(request)
    return command.keys(request) if command.takes(len(request)) else []


def is_left_to_chance(request):
    """Whether the two servers may rightly hold different data after it."""
    name = request[0].lower()
    return name == b"spop" or (name == b"xadd" and b"*" in request)


def _unwrapped(request):
    return request[3:] if _RELAY in request else request


class Pair:
    """Two connections, on which everything is sent alike. `lacks` names commands to leave out.
    Where streams are copied between shards, their blocks change, so only exact trims compare."""

    def __init__(self, ours, redis, lacks="", copies_streams=False):
        self.copies_streams = copies_streams
        self.lacks = lacks
        self.ours = ours
        self.redis = redis
        self.history = []
        self._queued = []

    def exchange(self, requests):
        """One pipeline. Returns both parsed replies to each request."""
        pipeline = b"".join(map(encode_request, requests))
        self.redis.write(pipeline)
        self.ours.write(pipeline)
        return [(parse(self.ours.read_raw()), parse(self.redis.read_raw())) for _ in requests]

    def check(self, request, ours, theirs):
        inner = _unwrapped(request)
        if is_left_to_chance(inner) and ours[0] == theirs[0] == b"$":
            return
        assert agree(command_of(inner), ours, theirs), (
            f"{request}\n  ours: {ours}\n Redis: {theirs}\n after: {self.history[-8:]}"
        )

    def same(self, *requests):
        """Returns the contents of Redis's replies."""
        replies = self.exchange(requests)
        for request, (ours, theirs) in zip(requests, replies, strict=True):
            if theirs == ours == (b"+", b"QUEUED"):
                self._queued.append(request)
            elif request[0].lower() == b"exec" and ours[0] == theirs[0] == b"*":
                for each in zip(self._queued, ours[1], theirs[1], strict=True):
                    self.check(*each)
            else:
                self.check(request, ours, theirs)
            if request[0].lower() in (b"exec", b"discard"):
                self._queued = []
        return [theirs[1] for _, theirs in replies]

    def script(self, lines):
        self.same(*map(words, lines.strip().splitlines()))

    def reset(self, protocol):
        self.exchange([words("HELLO", protocol)])
        self.script(_RESET)

    def keys(self):
        return [key for _, key in self.same(words("KEYS *"))[0]]

    def ends_alike(self, keys):
        """Whether these are streams with the same last id on both servers."""
        replies = self.exchange([words("XINFO", "STREAM", key) for key in keys])
        return all(a[0] == b[0] != b"-" and a[1][7] == b[1][7] for a, b in replies)

    def same_values(self, keys):
        readings = []
        for key, kind in zip(keys, self.same(*([b"TYPE", key] for key in keys)), strict=True):
            if reader := _READERS[kind]:
                readings += [words(*reader[0].split(), key, *reader[1:]), [b"PEXPIRETIME", key]]
            if kind == b"array":
                readings.append([b"ARNEXT", key])
            if kind == b"hash":
                fields = [field for _, field in parse(self.redis.raw("HKEYS", key))[1]]
                readings.append(words("HPEXPIRETIME", key, "FIELDS", len(fields), *fields))
        self.same(*readings)

    def same_data(self):
        for database in (1, 0):
            self.same(words("SELECT", database))
            self.same_values(self.keys())


class ListeningPair(Pair):
    """Compares the keyspace events of each exchange too. `listeners` is a second Pair."""

    def __init__(self, ours, redis, listeners):
        super().__init__(ours, redis)
        self._listeners = listeners
        listeners.script("PSUBSCRIBE __*event*")
        self.script("CONFIG SET notify-keyspace-events EAnocT")

    def same(self, *requests):
        replies = super().same(*requests)
        ours, theirs = map(_events_so_far, (self._listeners.ours, self._listeners.redis))
        # Redis gives MSETEX other events than SET; docs/compatibility.md says how.
        if not any(b"msetex" in request for request in requests):
            assert ours == theirs, f"events of {requests}\n  ours: {ours}\n Redis: {theirs}"
        return replies


def _events_so_far(listener):
    listener.write(b"PING\r\n")
    messages = iter(lambda: decode(listener.read_raw()), [b"pong", b""])
    return [(channel.removeprefix(b"__keyevent@"), key) for _, _, channel, key in messages]


class Trial:
    """A run of random requests: alone, pipelined, in transactions and from scripts."""

    def __init__(self, pair, seed, commands):
        self._pair = pair
        self._requests = Requests(
            seed, [each for each in commands if not is_named(each, pair.lacks)]
        )
        self._random = self._requests.random

    def run(self, protocol, extra_steps):
        self._pair.reset(protocol)
        self._pair.script(SETUP)
        for command in self._requests.commands(extra_steps):
            form = self._random.choices([self._alone, self._pipelined, self._queued], [6, 1, 1])
            self._send(form[0](command))
        self._pair.same_data()

    def _send(self, requests):
        self._pair.history.append(requests)
        self._pair.same(*requests)
        written = set()
        for request in map(_unwrapped, requests):
            if is_left_to_chance(request) and not self._pair.ends_alike(keys_of(request)):
                self._pair.same(*([b"DEL", key] for key in keys_of(request)))
            if command_of(request).flags & (table.WRITE | table.MAY_REPLICATE):
                written.update(keys_of(request))
        self._pair.same_values(sorted(written))

    def _alone(self, command):
        # Outside a transaction, a mistyped timeout might wait for ever.
        return [self._request(command, may_spoil=not command.flags & table.BLOCKING)]

    def _pipelined(self, command):
        return self._others(self._alone) + self._alone(command)

    def _queued(self, command):
        queued = self._others(lambda other: [self._request(other)]) + [self._request(command)]
        ending = b"EXEC" if self._random.random() < 0.9 else b"DISCARD"
        keys = keys_of(queued[0]) if self._random.random() < 0.3 else []
        opening = [[b"WATCH", *keys], *self._others(self._alone)] if keys else []
        return [*opening, [b"MULTI"], *queued, [ending]]

    def _others(self, form):
        commands = self._requests.some_commands(self._random.randrange(4))
        requests = [request for command in commands for request in form(command)]
        return [each for each in requests if not is_left_to_chance(_unwrapped(each))]

    def _request(self, command, may_spoil=True):
        spoil = may_spoil and self._random.random() < 0.25
        request = (self._requests.spoiled if spoil else self._requests.well_formed)(command)
        if self._pair.copies_streams:
            request = [b"=" if word == b"~" else word for word in request]
        return [b"EVAL", _RELAY, b"0", *request] if self._random.random() < 0.1 else request
