"""Finds out which of a pipeline's requests can go together, by the present map."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from mypy_extensions import i64

from slotwise.proxy.request import COMPOUND, ONE_KEY, Request
from slotwise.proxy.split import is_on_one_shard, is_splittable
from slotwise.proxy.stream import Upstream

if TYPE_CHECKING:
    from slotwise.proxy.pool import Pool

# Where a request can run.
_ON_ONE_SHARD: Final = 0
_SPLIT: Final = 1
# One of its commands needs several shards at once, or one of its shards is not ready.
_ONLY_IN_A_RUN: Final = 2

# After this many lost primaries it goes by itself, so that it takes no other client along.
_MOST_SHARED_LOSSES: Final = 2
_NO_STRETCH: Final[list[Request]] = []


def spanning_stretch(pending: list[Request], start: i64, longest: i64, pool: Pool) -> list[Request]:
    """The requests from `start` on that a `Split` can take; none if one shard has them all."""
    if start + 1 == len(pending) and pending[start].form != COMPOUND:
        return _NO_STRETCH
    stretch: list[Request] = []
    first, spans = pool.owners[pending[start].slot], False
    for index in range(start, len(pending)):
        request = pending[index]
        if request.reply is not None:
            continue
        spread = _spread(request, pool)
        if spread == _ONLY_IN_A_RUN or len(stretch) == longest:
            break
        spans = spans or spread == _SPLIT or pool.owners[request.slot] is not first
        stretch.append(request)
    return stretch if spans else _NO_STRETCH


def would_be_split(request: Request, pool: Pool) -> bool:
    return request.form == COMPOUND and _spread(request, pool) == _SPLIT


def stays_on_its_shard(request: Request, pool: Pool) -> bool:
    """Whether it cannot touch a key that requests to another shard use."""
    if request.form != COMPOUND or request.has_script:
        return request.form == ONE_KEY
    return _spread(request, pool) == _ON_ONE_SHARD


def _spread(request: Request, pool: Pool) -> i64:
    owners = pool.owners
    first = owners[request.slot]
    if request.form > COMPOUND or request.losses >= _MOST_SHARED_LOSSES or not _is_prompt(first):
        return _ONLY_IN_A_RUN
    spread: i64 = _ON_ONE_SHARD
    for operation in request.operations:
        if not (is_splittable(operation) or is_on_one_shard(operation, owners)):
            return _ONLY_IN_A_RUN
        if request.has_script and pool.scripts.needs_a_run(operation, owners[operation.slots[0]]):
            return _ONLY_IN_A_RUN
        for slot in operation.slots:
            if owners[slot] is not first:
                if not _is_prompt(owners[slot]):
                    return _ONLY_IN_A_RUN
                spread = _SPLIT
    return spread


def _is_prompt(stream: Upstream | None) -> bool:
    return stream is not None and stream.overdue == 0 and stream.is_open
