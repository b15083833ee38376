"""Enforces `timeout`, `client-output-buffer-limit` and `maxmemory-clients`."""

import logging
from typing import NamedTuple

from slotwise.node.clients.drain import disconnect
from slotwise.node.config.kinds import Integer, Kind, Memory
from slotwise.node.config.settings import Setting
from slotwise.node.engine.client import Client, buffered_bytes
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import InfoSections, Service
from slotwise.node.engine.memory_limit import MAXMEMORY, client_bytes

log = logging.getLogger(__name__)


_CHECK_MS = 1000
_CHECKS_PER_BUDGET = 4
_LEAST_CHECK_BYTES = 2**20


class Limit(NamedTuple):
    hard: int
    soft: int
    soft_seconds: int


class LimitsByClass(Kind[dict[str, Limit]]):
    """`class hard soft seconds`, for any of the classes; the others keep their limits."""

    def parse(self, text: str) -> dict[str, Limit]:
        words = text.lower().replace("replica", "slave").split()
        if len(words) % 4:
            raise ValueError("Wrong number of arguments in buffer limit configuration.")
        if not set(words[::4]) <= {"normal", "slave", "pubsub"}:
            raise ValueError("Invalid client class specified in buffer limit configuration.")
        return {words[at]: _limit(*words[at + 1 : at + 4]) for at in range(0, len(words), 4)}

    def update(self, current: dict[str, Limit], text: str) -> dict[str, Limit]:
        return current | self.parse(text)

    def show(self, value: dict[str, Limit]) -> str:
        return " ".join(f"{name} {' '.join(map(str, limit))}" for name, limit in value.items())


class MemoryOrShare(Kind[int]):
    """Bytes, or a percentage, which is kept as a negative number."""

    def parse(self, text: str) -> int:
        if not text.endswith("%"):
            return Memory().parse(text)
        percentage = Integer().parse(text[:-1])
        if percentage > 100:
            raise ValueError("percentage argument must be less or equal to 100")
        return -percentage

    def show(self, value: int) -> str:
        return f"{-value}%" if value < 0 else str(value)


TIMEOUT = Setting(
    "timeout", Integer(0, 2**31 - 1), "0", "Seconds after which an idle client is closed, or 0."
)
OUTPUT_LIMITS = Setting(
    "client-output-buffer-limit",
    LimitsByClass(),
    "normal 0 0 0 replica 256mb 64mb 60 pubsub 32mb 8mb 60",
    "By class: the unsent output that ends a client at once, the amount that ends it if it lasts,"
    " and for how many seconds. Monitors count as pubsub.",
)
MAXMEMORY_CLIENTS = Setting(
    "maxmemory-clients",
    MemoryOrShare(),
    "0",
    "The size of all clients' buffers above which the largest clients are closed, or 0. It may be"
    " a percentage of `maxmemory`.",
)


class ClientLimits(Service):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.no_evict: set[Client] = set()
        self.monitors: set[Client] = set()
        self._over_soft_limit_since: dict[Client, int] = {}
        # Each client id's backlog at the last check. A client reading a long reply is not idle.
        self._backlogs: dict[int, int] = {}
        self._evicted = 0
        self._checked_at = 0
        self._limits: dict[str, Limit] = {}
        engine.config.watch(OUTPUT_LIMITS, self._set_limits)
        self._budget = 0
        engine.check_buffers = self._evict_largest
        engine.config.watch(MAXMEMORY, self._set_budget)
        engine.config.watch(MAXMEMORY_CLIENTS, self._set_budget)

    def classify(self, client: Client) -> None:
        """Set the client's output limit. Call this when it starts or stops subscribing or
        MONITOR."""
        client.output_limit = self._limit_of(client).hard

    def subscriber_limit(self) -> int:
        return self._limits["pubsub"].hard

    def is_subscriber_or_monitor(self, client: Client) -> bool:
        return client.subscriptions > 0 or client in self.monitors

    def client_opened(self, client: Client) -> None:
        self.classify(client)

    def client_reset(self, client: Client) -> None:
        self.no_evict.discard(client)
        self._over_soft_limit_since.pop(client, None)

    def tick(self) -> None:
        now = self.engine.space.now
        if abs(now - self._checked_at) < _CHECK_MS:
            return
        self._checked_at = now
        timeout_ms = self.engine.config[TIMEOUT] * 1000
        backlogs, self._backlogs = self._backlogs, {}
        for client in list(self.engine.clients.values()):
            if backlog := client.outlet.backlog:
                self._backlogs[client.id] = backlog
            if backlog != backlogs.get(client.id, 0):
                client.active_at = now
            if backlog or client in self._over_soft_limit_since:
                self._enforce_soft_limit(client, now)
            if 0 < timeout_ms < now - client.active_at and self._is_idle(client):
                disconnect(client)
        self._evict_largest()

    def describe_client(self, client: Client, fields: dict[str, object]) -> None:
        if client in self.no_evict:
            fields["flags"] = f"{fields['flags']}e"

    def report(self, sections: InfoSections) -> None:
        sections["stats"]["evicted_clients"] = self._evicted

    def reset_stats(self) -> None:
        self._evicted = 0

    def _limit_of(self, client: Client) -> Limit:
        # A proxy's stream bounds its own output, and the proxy limits each of its clients.
        if client.stream is not None:
            return Limit(0, 0, 0)
        return self._limits["pubsub" if self.is_subscriber_or_monitor(client) else "normal"]

    def _is_idle(self, client: Client) -> bool:
        is_busy = (
            client.wait is not None
            or client.has_open_requests()
            or client.held_bytes > 0
            or self.is_subscriber_or_monitor(client)
        )
        return not (is_busy or client.proxied)

    def _set_limits(self, limits: dict[str, Limit]) -> None:
        self._limits = limits
        for client in self.engine.clients.values():
            self.classify(client)

    def _enforce_soft_limit(self, client: Client, now: int) -> None:
        limit = self._limit_of(client)
        if not 0 < limit.soft <= client.unsent():
            self._over_soft_limit_since.pop(client, None)
        elif now - self._over_soft_limit_since.setdefault(client, now) > limit.soft_seconds * 1000:
            log.warning("Closing client %s: it reads its output too slowly", client.outlet.peer)
            self.engine.outbox.overflows += 1
            client.kill()

    def _set_budget(self, _: int) -> None:
        budget = self.engine.config[MAXMEMORY_CLIENTS]
        self._budget = self.engine.config[MAXMEMORY] * -budget // 100 if budget < 0 else budget
        step = max(self._budget // _CHECKS_PER_BUDGET, _LEAST_CHECK_BYTES)
        self.engine.buffer_check_bytes = step if self._budget else 0

    def _evict_largest(self) -> None:
        if not self._budget or client_bytes(self.engine) <= self._budget:
            return
        # A proxy's stream bounds its own output, and would only ask for the same again.
        clients = [client for client in self.engine.clients.values() if client.stream is None]
        clients = sorted(set(clients) - self.no_evict, key=buffered_bytes)
        excess = sum(map(buffered_bytes, clients)) - self._budget
        while excess > 0:
            client = clients.pop()
            excess -= buffered_bytes(client)
            log.warning("Closing client %s: maxmemory-clients is reached", client.outlet.peer)
            self._evicted += 1
            client.kill()


def _limit(hard: str, soft: str, seconds: str) -> Limit:
    try:
        return Limit(Memory().parse(hard), Memory().parse(soft), Integer().parse(seconds))
    except ValueError:
        raise ValueError(
            "Error in hard, soft or soft_seconds setting in buffer limit configuration."
        ) from None
