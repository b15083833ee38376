"""Joins the shards' parts of one change into commands for a server that has every slot."""

from slotwise.cluster.map import SlotRanges
from slotwise.cluster.ranges import ALL_SLOTS, bits_of, words_of
from slotwise.node.changes.entries import Commands, Kind, kind_of
from slotwise.node.changes.functions import Functions
from slotwise.node.changes.types import IN_SLOTS
from slotwise.node.store.effects import Effect

# A shard's slots, and its commands.
Part = tuple[SlotRanges, Commands]
_OnDatabases = tuple[int, list[bytes]]


def join(parts: list[Part], functions: Functions, effects: list[Effect]) -> None:
    """Adds to `effects`. Shards share no keys, so their parts may run one after the other, up to
    each command on whole databases. One that every shard has run is run once."""
    if all(commands.are_all_on_keys for _, commands in parts):
        for _, commands in parts:
            _extend(effects, commands.effects)
        return
    split = [_split(commands.effects, functions) for _, commands in parts]
    has_every_slot = bits_of(edges for slots, _ in parts for edges in slots) == ALL_SLOTS
    if has_every_slot and all(dividers == split[0][1] for _, dividers in split):
        for index, divider in enumerate([*split[0][1], None]):
            for runs, _ in split:
                _extend(effects, runs[index])
            effects += divider or ()
        return
    for (slots, _), (runs, dividers) in zip(parts, split, strict=True):
        for run, (database, args) in zip(runs, dividers, strict=False):
            _extend(effects, run)
            effects += database, [IN_SLOTS, ",".join(words_of(slots)).encode(), *args]
        _extend(effects, runs[-1])


def _extend(effects: list[Effect], more: list[Effect]) -> None:
    if effects and more and not isinstance(more[0], int):
        effects.append(0)
    effects += more


def _split(
    effects: list[Effect], functions: Functions
) -> tuple[list[list[Effect]], list[_OnDatabases]]:
    """The commands on whole databases, and the runs of others before, between and after them."""
    runs: list[list[Effect]] = [[]]
    dividers: list[_OnDatabases] = []
    database = 0
    for effect in effects:
        if isinstance(effect, int):
            database = effect
        elif (kind := kind_of(effect[0])) is Kind.ON_DATABASES:
            dividers.append((database, effect))
            runs.append([])
        elif args := functions.changed_by(effect) if kind is Kind.ON_FUNCTIONS else effect:
            runs[-1] += database, args
    return runs, dividers
