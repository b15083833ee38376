"""The engine: runs clients' requests against the keyspace, one at a time.

Work is done in turns of the event loop. A turn runs the requests that have arrived, then timers and
background tasks. At its end, the effects of its writes go to the log as one batch, and its replies
go to the outbox, which holds them until that batch is committed.
"""

import logging
from functools import partial
from typing import Final

from librt.random import Random
from mypy_extensions import i64

from slotwise.node.commands import table
from slotwise.node.config.general import (
    BULK_LIMIT,
    CLUSTER_ENABLED,
    DATABASES,
    HOLD_EXPIRY,
    MAXCLIENTS,
    QUERY_BUFFER_LIMIT,
)
from slotwise.node.config.settings import Config
from slotwise.node.engine.background_expiry import BackgroundExpiry
from slotwise.node.engine.blocking import Blocking
from slotwise.node.engine.client import Client
from slotwise.node.engine.dispatch import Dispatcher
from slotwise.node.engine.interfaces import Clock, Host, Service, Wait
from slotwise.node.engine.outbox import Outbox
from slotwise.node.engine.prefetching import prefetch_requests
from slotwise.node.engine.watches import Watches
from slotwise.node.store.effects import Effect
from slotwise.node.store.keyspace import Keyspace
from slotwise.node.system.scheduler import Action, Scheduler
from slotwise.node.wire.errors import CommandError, text
from slotwise.node.wire.interfaces import Outlet

log: Final = logging.getLogger(__name__)

TICK_SECONDS: Final = 0.1
# One client runs this many requests, then the others have their turn.
_REQUESTS_PER_TURN: Final = 1024
# With this much output unread, a client's requests wait. They are still read, up to the query
# buffer limit, because many clients write a whole pipeline before they read anything.
_STALL_BYTES: Final = 4 * 1024 * 1024
# This many effects, or those of this much input, are logged before the turn ends, while they are
# still in the processor's cache. The disk, the replicas and the answered clients work meanwhile.
_EARLY_BATCH: Final = 192
_EARLY_BATCH_BYTES: Final = 192 * 1024
# While they still work on an earlier batch, the next may grow to this.
_LARGEST_BATCH: Final = 1024
_PREFETCHED_EFFECTS: Final = 32
# A postponed request that waited longer than this is dropped if its client has hung up. After a
# shorter wait it still runs, as the client may have closed only its sending side.
_LATE_MILLISECONDS: Final = 100


def _do_nothing() -> None:
    pass


class Engine:
    def __init__(self, config: Config, clock: Clock, host: Host, seed: int | None = None) -> None:
        self.config = config
        self.clock = clock
        self.host = host
        random = Random() if seed is None else Random(seed)
        self.space = Keyspace(config[DATABASES], random, config[CLUSTER_ENABLED])
        self.clients: dict[int, Client] = {}
        # How many of those are proxies' clients, which have no connection here.
        self.carried = 0
        self.outbox = Outbox(self.space.effect_buffer, host, clock)
        self.context: object = None
        self.bulk_limit: i64 = 0
        self.bytes_received: i64 = 0
        # Set while a long script lets other clients be answered; see `answer_while_busy`.
        self.busy = False
        # Unless it is 0, `check_buffers` is called after this much input and output, between
        # commands. A timer would come too late for a burst.
        self.buffer_check_bytes: i64 = 0
        self.check_buffers: Action = _do_nothing
        self._buffers_checked_at: i64 = 0
        self._query_limit: i64 = 0
        self._flushed_at: i64 = 0
        self._last_client_id = 0
        self._run_queue: list[Client] = []
        self._timeouts: dict[Client, Action] = {}
        self.scheduler = Scheduler(clock.steady, host.wake)
        self.background_expiry = BackgroundExpiry(self.space, self.scheduler)
        self.dispatcher = Dispatcher(self)
        self.dispatcher.read_clock()
        self.blocking = Blocking(self)
        self.watches = Watches(self)
        self.services: list[Service] = [self.watches]
        self._replayer = self.internal_client()
        config.watch(HOLD_EXPIRY, self.space.set_holds_expiry)
        config.watch(BULK_LIMIT, self._set_bulk_limit)
        config.watch(QUERY_BUFFER_LIMIT, self._set_query_limit)

    def attach(self, services: list[Service], context: object) -> None:
        """Call once, before the first turn. Services' hooks run in the order of `services`.
        Handlers find the services through `context`."""
        self.services += services
        self.context = context
        self.scheduler.soon(self._tick)

    def new_client(self, number: int, outlet: Outlet) -> Client:
        return Client(self, number, outlet)

    def new_client_id(self) -> int:
        self._last_client_id += 1
        return self._last_client_id

    def add_carried(self, client: Client) -> None:
        self.clients[client.id] = client
        self.carried += 1

    def connect(self, outlet: Outlet) -> Client:
        """A new connection. The caller passes its input on to the result."""
        client = self.new_client(self.new_client_id(), outlet)
        client.parser.bulk_limit = self.bulk_limit
        if len(self.clients) - self.carried >= self.config[MAXCLIENTS]:
            self.dispatcher.stats.rejected_connections += 1
            client.reply.error("ERR max number of clients reached")
            client.close_after_reply()
            return client
        self.dispatcher.stats.connections += 1
        self.clients[client.id] = client
        for service in self.services:
            service.client_opened(client)
        return client

    def internal_client(self) -> Client:
        client = Client(self, 0, Outlet())
        client.may_block = False
        return client

    def drop(self, client: Client) -> None:
        """Forget a client whose connection has ended."""
        self.unpark(client)
        if self.clients.pop(client.id, None) is not None:
            self.carried -= client.carrier is not None
            self.reset(client)

    def reset(self, client: Client) -> None:
        client.transaction = None
        for service in self.services:
            service.client_reset(client)

    def serve(self, client: Client) -> None:
        """Run a turn's worth of the client's waiting requests."""
        if not (client.in_run_queue or client.running):
            self._run_requests(client)
        queued = i64(0) if client.transaction is None else client.transaction.size
        if client.parser.buffered() + queued > self._query_limit:
            log.warning("Closing client %s: its query buffer is full", client.outlet.peer)
            self.dispatcher.stats.query_overflows += 1
            client.kill()
        elif client.input_closed and client.wait is not None and client.wait.counts_as_blocked:
            self.unpark(client)
            client.close_after_reply()
        if self.buffer_check_bytes:
            self._watch_buffers(client.reply.size())

    def flush_if_full(self) -> None:
        """Only between commands."""
        count: i64 = len(self.space.effect_buffer.effects)
        is_large = count > 0 and self.bytes_received - self._flushed_at >= _EARLY_BATCH_BYTES
        if self.busy or not (count >= _EARLY_BATCH or is_large):
            return
        if is_large or count >= _LARGEST_BATCH or not self.outbox.gate.has_batch_in_flight():
            self._flush()

    def should_linger(self) -> bool:
        """Whether the turn should wait for more input, because the previous batch is still being
        committed. One large batch costs the disk and the replicas far less than many small ones."""
        if len(self.space.effect_buffer.effects) == 0 or self.busy or len(self._run_queue) > 0:
            return False
        return not self.scheduler.has_events() and self.outbox.gate.has_batch_in_flight()

    def schedule(self, client: Client) -> None:
        """Serve the client again before this turn ends, or in the next."""
        if not client.in_run_queue:
            client.in_run_queue = True
            self._run_queue.append(client)
            self.host.wake()

    def park(self, client: Client, wait: Wait, deadline: i64 = 0) -> None:
        """Run none of the client's requests until `resume`, or the deadline in Unix ms."""
        self.unpark(client)
        client.wait, client.parked_at = wait, self.space.now
        if deadline:
            timer = self._timeouts[client] = partial(self.time_out, client)
            # Half a millisecond extra, because `space.now` is rounded down.
            self.scheduler.after((float(deadline - self.space.now) + 0.5) / 1000.0, timer)

    def unpark(self, client: Client) -> None:
        wait = client.wait
        if wait is not None:
            client.wait = None
            if client in self._timeouts:
                self.scheduler.cancel(self._timeouts.pop(client))
            wait.forget(client)

    def has_timeout(self, client: Client) -> bool:
        return client in self._timeouts

    def is_late(self, client: Client) -> bool:
        """Whether a parked client has waited so long that it may have given up."""
        return self.space.now - client.parked_at > _LATE_MILLISECONDS

    def resume(self, client: Client) -> None:
        """End the client's wait. Write the reply that it waited for, if any, first."""
        self._end_wait(client)
        self.outbox.add(client)
        self.schedule(client)

    def serve_now(self, client: Client) -> None:
        """Like `resume`, but before anything else can happen. Only between commands."""
        self._end_wait(client)
        self._run_requests(client)

    def time_out(self, client: Client) -> None:
        """End the client's wait as if its deadline had come."""
        if client.wait is not None:
            client.wait.time_out(client)
            if client.last_command is not None and client.postponed is None:
                self.dispatcher.stats.of(client.last_command).calls += 1
            self.resume(client)

    def apply(self, effects: list[Effect]) -> None:
        """Replay a batch from the log. Raises CommandError if a command in it fails."""
        space, client = self.space, self._replayer
        client.db = space.databases[0]
        pending = space.effect_buffer.set_aside()
        replaying, space.replaying = space.replaying, True
        self.dispatcher.read_clock()
        try:
            for index, effect in enumerate(effects):
                if isinstance(effect, int):
                    client.db = space.databases[effect]
                    continue
                if index % _PREFETCHED_EFFECTS == 0:
                    coming = effects[index : index + _PREFETCHED_EFFECTS]
                    requests = [each for each in coming if isinstance(each, list)]
                    prefetch_requests(client.db, requests)
                self.dispatcher.call(client, table.lookup(effect), effect)
                reply = client.reply.take()
                if reply.startswith(b"-"):
                    raise CommandError(f"ERR replaying {text(effect[0])}: {text(reply[1:-2])}")
        finally:
            space.replaying = replaying
            space.effect_buffer.put_back(pending)

    def answer_while_busy(self) -> None:
        """From inside a long script: read requests, so that a guard can answer BUSY."""
        space = self.space
        now, self.busy = space.now, True
        try:
            self.host.poll()
        finally:
            space.now, self.busy = now, False

    def finish_turn(self) -> float:
        """After each batch of input. Returns the seconds until it must be called again."""
        scheduler, now = self.scheduler, self.clock.steady()
        self.dispatcher.stats.turns += 1
        # During a long script sockets are still read, but timers must not change any state.
        if scheduler.is_due(now) and not self.busy:
            self.dispatcher.read_clock()
            scheduler.run_due(now)
        if len(self._run_queue) > 0:
            clients, self._run_queue = self._run_queue, []
            for client in clients:
                client.in_run_queue = False
                self.serve(client)
        if self.busy:
            self.outbox.flush_dataless()
            return 0.0
        if scheduler.has_tasks():
            self.dispatcher.read_clock()
            scheduler.run_tasks()
        self.blocking.serve_ready()
        self._flush()
        if self.buffer_check_bytes:
            self._watch_buffers(0)
        return 0.0 if len(self._run_queue) > 0 else scheduler.delay(now)

    def _flush(self) -> None:
        self._flushed_at = self.bytes_received
        self.outbox.flush(False)

    def _watch_buffers(self, new_output: i64) -> None:
        """`new_output` is counted here, as the outbox sees it only when the turn ends."""
        self._buffers_checked_at -= new_output
        traffic = self.bytes_received + self.outbox.bytes_sent
        if abs(traffic - self._buffers_checked_at) >= self.buffer_check_bytes and not self.busy:
            self._buffers_checked_at = traffic
            self.check_buffers()

    def _tick(self) -> None:
        self.scheduler.after(TICK_SECONDS, self._tick)
        for service in self.services:
            service.tick()
        self.background_expiry.tick()

    def _run_requests(self, client: Client) -> None:
        dispatcher = self.dispatcher
        if not self.busy:
            dispatcher.read_clock()
        client.active_at = self.space.now
        budget: i64 = _REQUESTS_PER_TURN
        while client.wait is None and not client.closing:
            if client.unsent() > _STALL_BYTES:
                client.stalled = True
                break
            if budget == 0:
                self.schedule(client)
                break
            args = self._next_request(client)
            if args is None:
                break
            budget -= 1
            if client.muted:
                self._handle_muted(client, args)
            else:
                dispatcher.handle(client, args)
            if self.blocking.has_ready and not self.busy:
                self.blocking.serve_ready()
        if budget < _REQUESTS_PER_TURN:
            self.outbox.add(client)

    def _next_request(self, client: Client) -> list[bytes] | None:
        args = client.postponed
        if args is not None:
            client.postponed = None
            return args
        return client.next_request()

    def _handle_muted(self, client: Client, args: list[bytes]) -> None:
        size = client.reply.size()
        self.dispatcher.handle(client, args)
        if client.muted and client.postponed is None:
            client.reply.truncate(size)
            if client.muted > 0:
                client.muted -= 1
        client.send_deferred_pushes()

    def _end_wait(self, client: Client) -> None:
        """Drops a long-postponed request whose client has hung up. The client has probably timed
        out and retried, so running it now would apply it twice."""
        wait = client.wait
        is_held = wait is not None and wait.drops_on_hangup and client.postponed is not None
        is_late = is_held and self.is_late(client)
        self.unpark(client)
        if is_late and client.outlet.peer_has_left():
            client.close_after_reply()

    def _set_bulk_limit(self, limit: int) -> None:
        self.bulk_limit = limit
        for client in self.clients.values():
            client.parser.bulk_limit = limit

    def _set_query_limit(self, limit: int) -> None:
        self._query_limit = limit
