"""Subscribers and caching clients of the proxies.

Whatever fails, a message that is published at a node or beside a write arrives at most once, and a
PUBLISH that a proxy answers has reached that proxy's subscribers. Afterwards the counts are exact,
and no cache holds an old value.
"""

from collections import Counter
from functools import partial

from slotwise.node.wire.responses import decode
from tests.simulation.appends import KEYS
from tests.simulation.proxies import ProxySession
from tests.simulation.session import Session
from tests.simulation.simulation import Workload

_COUNTERS = [b"{%b}cached" % tag for tag in KEYS]
# The command that subscribes, its argument, and the command that publishes with its channel.
_TOPICS = [
    ("SUBSCRIBE", "news", "PUBLISH", "news"),
    ("PSUBSCRIBE", "ne*", "PUBLISH", "news"),
    ("SSUBSCRIBE", _COUNTERS[-1], "SPUBLISH", _COUNTERS[-1]),
]


class PushedSession(ProxySession):
    """It speaks RESP3. A confirmation counts as a reply, and other pushes go to `pushed`."""

    def __init__(self, proxy):
        super().__init__(proxy)
        self.request(["HELLO 3"], lambda reply: None)

    def received(self, data):
        self._replies.feed(data)
        while (raw := self._replies.next()) is not None:
            reply = decode(raw)
            is_push = raw.startswith(b">") and not reply[0].endswith(b"subscribe")
            if is_push or not self._waiting:
                self.pushed(reply)
            else:
                self._waiting.popleft()(reply)

    def pushed(self, push):
        raise NotImplementedError


class Listener(PushedSession):
    """For stories."""

    def __init__(self, proxy, channel):
        super().__init__(proxy)
        self.is_confirmed = False
        self.messages = []
        self.request(["SUBSCRIBE", channel], lambda reply: setattr(self, "is_confirmed", True))

    def pushed(self, push):
        self.messages.append(push[-1])


class _Subscriber(PushedSession):
    def __init__(self, proxy, topic):
        super().__init__(proxy)
        self.proxy, self.publish = proxy, topic[2:]
        self.is_confirmed = False
        self.messages = Counter()
        self.request(topic[:2], self._confirmed)

    def pushed(self, push):
        assert self.is_confirmed, f"{push} came before the confirmation"
        body = push[-1]
        self.messages[body] += 1
        assert self.messages[body] == 1 or body.startswith(b"proxy"), f"{body} came twice"

    def _confirmed(self, reply):
        self.is_confirmed = isinstance(reply, list)
        if not self.is_confirmed:
            self.hang_up()


class _Cache(PushedSession):
    def __init__(self, proxy):
        super().__init__(proxy)
        self.values = {}
        self._is_tracking = False
        self.request(["CLIENT TRACKING ON"], self._enabled)

    def read(self, key):
        if self._is_tracking and key not in self.values:
            self.request(["GET", key], partial(self._store, key))

    def pushed(self, push):
        for key in push[1] or list(self.values):
            self.values.pop(key, None)

    def _enabled(self, reply):
        self._is_tracking = reply == b"OK"
        if not self._is_tracking:
            self.hang_up()

    def _store(self, key, reply):
        if reply is None or isinstance(reply, bytes):
            self.values[key] = reply


class Subscribers(Workload):
    def __init__(self, sim):
        super().__init__(sim)
        self._is_stopped = False
        self._sent = 0
        self._subscribers, self._caches, self._senders = {}, {}, {}
        # Each is a subscriber and a message that it must get.
        self._owed = []

    def start(self):
        if not self._is_stopped:
            self._act()
            self.sim.after(self.sim.random.expovariate(2 / self.sim.timeout), self.start)

    def disturb(self):
        self.sim.after(self.sim.random.uniform(0, 0.003), self._act)

    def stop(self):
        self._is_stopped = True

    def check(self):
        sim = self.sim
        sim.wait(self._has_all_subscribers, "the subscribers")
        for publish in dict.fromkeys(topic[2:] for topic in _TOPICS):
            its = [each for each in self._subscribers.values() if each.publish == publish]
            sim.wait(partial(self._is_counted, publish, len(its)), "an exact count of subscribers")
            self._owed += [(each, b"proxy %d" % self._sent) for each in its]
        sim.wait(lambda: not self._missing(), "the messages that a proxy has answered for")
        finals = {key: sim.read(key, "GET", key) for key in _COUNTERS}
        for cache in self._caches.values():
            sim.wait(partial(_is_current, cache, finals), "a cache to drop its old values")

    def _missing(self):
        return [body for each, body in self._owed if each.is_open and body not in each.messages]

    def _has_all_subscribers(self):
        for proxy in self.sim.proxies:
            self._connect(proxy)
        return all(each.is_confirmed and each.is_open for each in self._subscribers.values())

    def _is_counted(self, publish, expected):
        proxy, replies = self.sim.proxies[0], []
        self._connect(proxy)
        self._sent += 1
        self._senders[proxy].request([*publish, b"proxy %d" % self._sent], replies.append)
        return self.sim.wait(lambda: replies) == [expected]

    def _connect(self, proxy):
        for topic in _TOPICS:
            _reopen(self._subscribers, (proxy, topic), partial(_Subscriber, proxy, topic))
        _reopen(self._caches, proxy, partial(_Cache, proxy))
        _reopen(self._senders, proxy, partial(ProxySession, proxy))

    def _act(self):
        if self._is_stopped:
            return
        random = self.sim.random
        proxy, machine = random.choice(self.sim.proxies), random.choice(self.sim.machines)
        self._connect(proxy)
        self._sent += 1
        publish, sender = random.choice(_TOPICS)[2:], self._senders[proxy]
        _reopen(self._senders, machine, partial(Session, machine))
        self._senders[machine].request([*publish, b"node %d" % self._sent], lambda reply: None)
        its = [
            each
            for each in self._subscribers.values()
            if each.proxy is proxy and each.publish == publish and each.is_confirmed
        ]
        body = b"proxy %d" % self._sent
        sender.request([*publish, body], partial(self._published, its, body, self._layout()))
        increments = [["INCR", key] for key in random.sample(_COUNTERS, random.randint(1, 2))]
        logged = [["MULTI"], *increments, [*publish, b"logged %d" % self._sent], ["EXEC"]]
        for request in random.choice([increments[:1], logged]):
            sender.request(request, lambda reply: None)
        self._caches[proxy].read(random.choice(_COUNTERS))

    def _published(self, subscribers, body, layout, reply):
        # A proxy that is moving its subscriptions depends on the link between two nodes.
        if isinstance(reply, int) and layout is not None and layout == self._layout():
            self._owed += [(each, body) for each in subscribers]

    def _layout(self):
        cluster = self.sim.map
        return None if not cluster or cluster.moves else [shard.slots for shard in cluster.shards]


def _reopen(sessions, name, connect):
    if name not in sessions or not sessions[name].is_open:
        sessions[name] = connect()


def _is_current(cache, finals):
    return not cache.is_open or cache.values.items() <= finals.items()
