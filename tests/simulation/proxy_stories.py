"""Scripted sequences that aim at the narrow windows of streams and one-shot transactions."""

from tests.simulation.pipelines import LISTS, SCRIPT, Pipelines
from tests.simulation.session import Session
from tests.simulation.subscribers import Listener

_WRITE_AND_PUBLISH = """
for _, key in ipairs(KEYS) do redis.call('incr', key) end
return redis.call('publish', 'news', 'first')
"""


class ProxyStage(Pipelines):
    """Two proxies, and two lists on different shards. A story makes every request itself."""

    def begin(self):
        sim = self.sim
        self.stop()
        self.proxy, self.other_proxy = sim.random.sample(sim.proxies, 2)
        self.first, self.second = sim.random.sample(LISTS, 2)
        for client in self._clients:
            sim.wait(lambda client=client: self._is_served(client), "the proxies to serve")
        sim.run(0.02)

    def client_of(self, proxy):
        return next(each for each in self._clients if each.proxy is proxy)

    def send(self, writes=(), reads=(), proxy=None):
        """As one MULTI."""
        steps = [(key, self._value()) for key in writes] + [(key, b"") for key in reads]
        self._send(self.client_of(proxy or self.proxy), *self._in_multi(steps))

    def send_script(self, *keys):
        value = self._value()
        arguments = [word for key in keys for word in (key, value)]
        request = ["EVAL", SCRIPT, len(keys), *keys, *arguments]
        self._send(self.client_of(self.proxy), [request], [(key, value) for key in keys])

    def write_both(self):
        self.send(writes=[self.first, self.second])

    def is_answered(self, proxy=None):
        return not self.client_of(proxy or self.proxy).unanswered

    def is_prepared(self, key):
        return bool(self.sim.primary_of(key).process.services.txn_records.prepared)

    def wait(self, condition):
        self.sim.wait(condition, step=0.0001)

    def cut_requests(self, key):
        self.sim.cuts.add((self.proxy, self.sim.primary_of(key)))

    def cut_replies(self, key):
        self.sim.cuts.add((self.sim.primary_of(key), self.proxy))

    def reset(self, process, peer):
        """Only `process` notices at once."""
        for end in list(process.ends):
            if end.peer.process.machine is peer:
                end.reset()

    def lose_the_proxy(self, key):
        """That key's primary finds the proxy gone, and the two cannot connect again."""
        primary = self.sim.primary_of(key)
        self.sim.partition([self.proxy], [primary])
        self.reset(primary.process, self.proxy)


def an_abort_comes_after_the_shards_have_committed(stage):
    stage.cut_replies(stage.first)
    stage.write_both()
    stage.wait(lambda: stage.is_prepared(stage.first) and stage.is_prepared(stage.second))
    stage.proxy.freeze()
    stage.lose_the_proxy(stage.first)
    stage.wait(lambda: not stage.is_prepared(stage.first))
    stage.proxy.thaw()
    stage.sim.run(0.05)


def a_slice_comes_after_the_shards_have_aborted(stage):
    stage.cut_requests(stage.second)
    stage.write_both()
    stage.sim.run(0.02)
    stage.proxy.freeze()
    stage.lose_the_proxy(stage.first)
    stage.wait(lambda: not stage.is_prepared(stage.first))
    stage.sim.cuts.discard((stage.proxy, stage.sim.primary_of(stage.second)))
    stage.sim.retransmit()
    stage.sim.run(0.1)
    stage.proxy.thaw()
    stage.sim.run(0.05)


def the_proxy_dies_between_two_outcomes(stage):
    stage.write_both()
    stage.wait(lambda: stage.is_prepared(stage.second))
    stage.cut_requests(stage.second)
    stage.wait(lambda: stage.is_answered() and not stage.is_prepared(stage.first))
    stage.lose_the_proxy(stage.second)
    stage.proxy.cut_power()
    stage.wait(lambda: not stage.is_prepared(stage.second))


def a_primary_dies_with_a_slice_that_only_it_has(stage):
    sim, primary = stage.sim, stage.sim.primary_of(stage.first)
    sim.partition([primary], [each for each in sim.machines if each is not primary])
    stage.write_both()
    sim.run(0.02)
    primary.cut_power()
    stage.wait(lambda: sim.primary_of(stage.first) is not primary)


def a_batch_comes_after_its_stream_has_been_resumed(stage):
    stage.cut_requests(stage.first)
    stage.send(writes=[stage.first])
    stage.sim.run(0.005)
    stage.sim.cuts.clear()
    stage.reset(stage.proxy.process, stage.sim.primary_of(stage.first))
    stage.wait(stage.is_answered)


def a_run_is_lost_between_two_of_its_commits(stage):
    stage.cut_replies(stage.first)
    stage.send(writes=[stage.first])
    stage.send(reads=[stage.first])
    stage.send_script(stage.first, stage.second)
    stage.sim.run(0.05)
    stage.reset(stage.proxy.process, stage.sim.primary_of(stage.first))


def a_read_meets_a_transaction_that_is_older_than_its_marks(stage):
    reader, both = stage.other_proxy, [stage.first, stage.second]
    stage.send(reads=both, proxy=reader)
    stage.wait(lambda: stage.is_answered(reader))
    stage.cut_requests(stage.second)
    stage.write_both()
    stage.wait(lambda: stage.is_prepared(stage.first))
    # Any reply brings a new mark.
    stage.client_of(reader).session.request(["GET", stage.first + b"2"], lambda reply: None)
    stage.sim.run(0.01)
    stage.send(reads=both, proxy=reader)
    stage.sim.run(0.005)


def a_primary_dies_with_a_message_that_is_logged_and_not_passed_on(stage):
    sim, key = stage.sim, stage.first + b"2"
    listeners = [Listener(proxy, "news") for proxy in sim.proxies]
    stage.wait(lambda: all(each.is_confirmed for each in listeners))
    keys = sim.random.choice([[key], [key, stage.second + b"2"]])
    requests = sim.random.choice(
        [
            [["MULTI"], *(["INCR", each] for each in keys), ["PUBLISH news first"], ["EXEC"]],
            [["EVAL", _WRITE_AND_PUBLISH, len(keys), *keys]],
        ]
    )
    primary = sim.primary_of(key)
    [replica] = [
        sim.machine_of(node)
        for shard in sim.map.shards
        if sim.machine_of(shard.primary) is primary
        for node in shard.replicas
    ]
    sim.cuts.add((replica, primary))
    replies = []
    for request in [*requests, ["PUBLISH news second"]]:
        stage.client_of(stage.proxy).session.request(request, replies.append)
    sim.run(0.02)
    primary.kill()
    sim.heal()
    stage.wait(lambda: len(replies) > len(requests))
    sim.run(0.05)
    for each in listeners:
        assert each.messages == [b"first", b"second"], each.messages


def every_node_restarts_long_after_a_message(stage):
    sim, replies = stage.sim, []
    request = ["EVAL", _WRITE_AND_PUBLISH, 1, stage.first + b"2"]
    stage.client_of(stage.proxy).session.request(request, replies.append)
    stage.wait(lambda: replies)
    sim.run(0.5)
    for machine in sim.proxies + sim.machines:
        machine.kill()
    for machine in sim.machines:
        machine.start()
    sim.wait(sim.is_settled)
    subscriber = Session(sim.random.choice(sim.machines))
    subscriber.request(["SUBSCRIBE news"], replies.append)
    stage.proxy.start()
    sim.run(0.5)
    subscriber.request(["PING"], replies.append)
    sim.run(0.05)
    assert replies[1:] == [[b"subscribe", b"news", 1], [b"pong", b""]], replies


PROXY_STORIES = [
    an_abort_comes_after_the_shards_have_committed,
    a_slice_comes_after_the_shards_have_aborted,
    the_proxy_dies_between_two_outcomes,
    a_primary_dies_with_a_slice_that_only_it_has,
    a_batch_comes_after_its_stream_has_been_resumed,
    a_run_is_lost_between_two_of_its_commits,
    a_read_meets_a_transaction_that_is_older_than_its_marks,
    a_primary_dies_with_a_message_that_is_logged_and_not_passed_on,
    every_node_restarts_long_after_a_message,
]
