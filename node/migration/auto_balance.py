"""`auto-balance`: the map's leader measures the primaries now and then, and orders slot moves.

    state       event                                        next
    resting     its timer, if it leads a healthy map         measuring: it asks every primary
    measuring   every primary has answered                   resting, after it has decided
    measuring   the map changes, or an answer fails to come  resting

Invariants:
- It acts only when two measurements in a row call for it, with the same shard heaviest.
- An order applies only to the very map under which it was measured, which had no failed node, no
  replica out of sync and no move. So a deposed leader's order, or a late one, does nothing.
- Each plan lowers the weight above the mean by `_LEAST_RELIEF`, so a steady load comes to rest.
"""

import logging
from functools import partial
from typing import Annotated, Final

from msgspec import Meta, Struct

from slotwise.cluster.map import ClusterMap
from slotwise.cluster.orders import AutoBalance, why_not_balance
from slotwise.cluster.ranges import bits_of
from slotwise.cluster.spreading import Measure, Spread, Usage, spread
from slotwise.node.clustering.channel import Channel, Network, PeerLink
from slotwise.node.config.kinds import Choice, Integer
from slotwise.node.config.settings import Setting
from slotwise.node.engine.memory_limit import human_size
from slotwise.node.monitoring.profiler import MOST_SECONDS, Profile, Profiler, Profiling
from slotwise.node.replication.replication import Replication

log: Final = logging.getLogger(__name__)

AUTO_BALANCE = Setting(
    "auto-balance",
    Choice("off", "no", "load", "memory"),
    "off",
    "Whether the cluster moves slots by itself, to even out `load` or `memory`.",
)
AUTO_BALANCE_INTERVAL = Setting(
    "auto-balance-interval",
    Integer(100, 86_400_000),
    "8000",
    "Milliseconds between two measurements. One of the load takes a quarter as long.",
)

# In means: how heavy a shard must be, and how much of the excess a plan must remove.
_TRIGGER: Final = 1.2
_LEAST_RELIEF: Final = 0.1
# Memory that differs by less is left alone.
_LEAST_BYTES: Final = 64 * 1024
# Walking the keys may take this share of a primary's time.
_WALK_SHARE: Final = 0.01
_ANSWER_SECONDS: Final = 60.0


class MeasureRequest(Struct, frozen=True, tag=0):
    seconds: Annotated[float, Meta(ge=0, le=MOST_SECONDS)]


class Measured(Struct, frozen=True, tag=1):
    usage: Usage
    walk_seconds: float


Message = MeasureRequest | Measured


class _Survey:
    """One measurement of all primaries."""

    def __init__(self, cluster: ClusterMap, by: Measure) -> None:
        self.cluster = cluster
        self.by = by
        # An empty shard may be meant as a replica, or have been drained on purpose.
        self.primaries = [shard.primary for shard in cluster.shards if shard.slots]
        self.answers: dict[str, Measured] = {}
        self.links: list[PeerLink[Message]] = []
        self.own: Profiling | None = None


class Balancer:
    def __init__(self, replication: Replication, network: Network, profiler: Profiler) -> None:
        self._replication = replication
        self._context = context = replication.context
        self._config = context.engine.config
        self._scheduler = context.scheduler
        self._profiler = profiler
        self._channel = Channel[Message](network, context.scheduler, "balance", Message)
        self._by: Measure | None = None
        self._survey: _Survey | None = None
        # The heaviest shard's primary, if the last measurement called for a move.
        self._suspect = ""
        self._last_said = ""
        # As a primary: the link to the leader that asked last, and the measurement for it.
        self._asker: PeerLink[Message] | None = None
        self._answering: Profiling | None = None
        self._channel.serve(self._accept)
        context.topology.listeners.append(self._follow)
        self._config.watch(AUTO_BALANCE, lambda _: self._configure())
        self._config.watch(AUTO_BALANCE_INTERVAL, lambda _: self._configure())

    def _configure(self) -> None:
        mode = self._config[AUTO_BALANCE]
        self._by = "load" if mode == "load" else "memory" if mode == "memory" else None
        self._start_over()

    def _follow(self, cluster: ClusterMap | None) -> None:
        self._suspect = ""
        if self._survey is not None:
            self._rest()

    def _start_over(self) -> None:
        self._suspect = ""
        self._rest()

    def _rest(self, at_least: float = 0.0) -> None:
        survey, self._survey = self._survey, None
        if survey is not None:
            for link in survey.links:
                link.close()
            if survey.own is not None:
                survey.own.cancel()
        if self._by is None:
            self._scheduler.cancel(self._wake)
        else:
            seconds = max(self._config[AUTO_BALANCE_INTERVAL] / 1000, at_least)
            self._scheduler.after(seconds, self._wake)

    def _wake(self) -> None:
        cluster, control = self._context.topology.map, self._context.control
        if self._survey is not None:
            self._fail(self._survey)
        elif cluster is None or self._by is None or control.leader != control.me.id:
            self._last_said = ""
            self._start_over()
        elif obstacle := why_not_balance(cluster):
            self._say(f"waits, as {obstacle}")
            self._start_over()
        else:
            self._measure(_Survey(cluster, self._by))

    def _measure(self, survey: _Survey) -> None:
        if len(survey.primaries) < 2:
            self._rest()
            return
        seconds = min(self._config[AUTO_BALANCE_INTERVAL] / 4000, MOST_SECONDS)
        request = MeasureRequest(seconds if survey.by == "load" else 0.0)
        self._survey = survey
        self._scheduler.after(request.seconds + _ANSWER_SECONDS, self._wake)
        for node in survey.primaries:
            if node == self._context.control.me.id:
                survey.own = self._profiler.start(request.seconds, partial(self._take_own, survey))
            else:
                opened = partial(self._ask, survey, request)
                self._channel.dial(
                    survey.cluster.members[node], opened, partial(self._fail, survey)
                )

    def _ask(self, survey: _Survey, request: MeasureRequest, link: PeerLink[Message]) -> None:
        if survey is not self._survey:
            link.close()
            return
        survey.links.append(link)
        link.on_message = partial(self._take, survey, link.node)
        link.on_closed = partial(self._fail, survey)
        link.send(request)

    def _take_own(self, survey: _Survey, profile: Profile) -> None:
        self._take(survey, self._context.control.me.id, self._answer_from(profile))

    def _take(self, survey: _Survey, node: str, answer: Message | None) -> None:
        if not isinstance(answer, Measured):
            self._fail(survey)
            return
        survey.answers[node] = answer
        if len(survey.answers) == len(survey.primaries):
            self._rest(max(each.walk_seconds for each in survey.answers.values()) / _WALK_SHARE)
            self._decide(survey)

    def _fail(self, survey: _Survey) -> None:
        if survey is self._survey:
            self._say("waits, as a primary cannot be reached or cannot write its log")
            self._start_over()

    def _decide(self, survey: _Survey) -> None:
        usages = {node: answer.usage for node, answer in survey.answers.items()}
        plan = spread(survey.cluster, usages, survey.by)
        heaviest = max(plan.before, key=plan.before.__getitem__)
        suspect, self._suspect = self._suspect, ""
        is_slight = survey.by == "memory" and _excess_bytes(usages) < _LEAST_BYTES
        if is_slight or plan.before[heaviest] <= max(_TRIGGER / len(usages), plan.limit):
            self._say("finds no shard overloaded")
        elif plan.relief < _LEAST_RELIEF:
            slots = ", ".join(map(str, plan.too_heavy))
            why = (
                f"these slots are each too heavy for a shard: {slots}"
                if slots
                else "none would help"
            )
            self._say(f"moves no slot, as {why}. See `slotwise status --hot`.")
        elif heaviest != suspect:
            self._suspect = heaviest
            if not suspect:
                self._rest()
            self._say(f"finds shares of {_percentages(plan.before)}, and will measure again")
        else:
            self._order(survey, plan)

    def _order(self, survey: _Survey, plan: Spread) -> None:
        count = sum(bits_of(slots).bit_count() for slots in plan.gains.values())
        self._last_said = ""
        self._say(
            f"moves {count} slots with {human_size(plan.moved_bytes)}, so that shares of "
            f"{_percentages(plan.before)} become {_percentages(plan.after)}"
        )
        order = AutoBalance(
            plan.gains,
            cause=f"auto-balance {survey.by}",
            epoch=survey.cluster.epoch,
            revision=survey.cluster.revision,
        )
        self._context.control.propose(order, partial(self._settled, order))

    def _settled(self, order: AutoBalance, cluster: ClusterMap) -> None:
        if not order.is_done(cluster):
            self._say("drops its plan, as the map has changed")

    def _say(self, decision: str) -> None:
        """A decision that only repeats the last is not logged."""
        if decision != self._last_said:
            self._last_said = decision
            log.info("Auto-balance %s", decision)

    def _accept(self, link: PeerLink[Message]) -> None:
        self._drop_asker()
        self._asker = link
        link.on_message, link.on_closed = self._on_request, self._drop_asker

    def _on_request(self, request: Message) -> None:
        if isinstance(request, MeasureRequest) and self._answering is None:
            self._answering = self._profiler.start(request.seconds, self._answer)
        else:
            self._drop_asker()

    def _answer(self, profile: Profile) -> None:
        answer = self._answer_from(profile)
        if answer is None or self._asker is None:
            self._drop_asker()
        else:
            self._asker.send(answer)

    def _answer_from(self, profile: Profile) -> Measured | None:
        is_well = self._replication.is_leading and self._context.writer.takes_all_writes
        return Measured(profile.usage, profile.walk_seconds) if is_well else None

    def _drop_asker(self) -> None:
        if self._asker is not None:
            self._asker.close()
        if self._answering is not None:
            self._answering.cancel()
        self._asker = self._answering = None


def _excess_bytes(usages: dict[str, Usage]) -> float:
    sizes = [sum(usage.sizes.values()) for usage in usages.values()]
    return max(sizes) - sum(sizes) / len(sizes)


def _percentages(shares: dict[str, float]) -> str:
    return ", ".join(f"{abs(share):.0%}" for share in shares.values())
