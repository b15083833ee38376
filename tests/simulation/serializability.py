"""Checks that transactions on append-only lists are strictly serializable.

`slotwise.chaos.history` judges each key alone. This adds what spans keys. The final lists give
each key's order of versions, and so the dependencies between transactions: write-write, write-read
and read-write. Real time and pipeline order add more. A serial order that respects them all exists
exactly if they have no cycle.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from math import inf

from slotwise.chaos.history import ListAppend, Read, violations


@dataclass(eq=False)
class Transaction:
    """One request. It has a read only if that was answered, and uses each key once."""

    name: str
    start: float
    operations: list
    # When it was answered with success.
    end: float = inf
    # Requests that its client sent earlier and that must take effect earlier, if they succeed.
    follows: list = field(default_factory=list, repr=False)


def anomalies(transactions, finals):
    """In words. `finals` has each key's whole list, read after everything had ended."""
    operations = [operation for each in transactions for operation in each.operations]
    if found := violations(operations, finals):
        return list(map(str, found))
    committed = []
    for transaction in transactions:
        appends = [each for each in transaction.operations if isinstance(each, ListAppend)]
        are_present = {each.value in finals[each.key] for each in appends}
        if len(are_present) > 1:
            return [f"partly applied: {transaction}"]
        if True in are_present or transaction.end < inf:
            committed.append(transaction)
    graph = TopologicalSorter()
    for order in (_data_order(committed, finals), _real_time(committed), _client_order(committed)):
        for earlier, later in order:
            graph.add(later, earlier)
    try:
        graph.prepare()
    except CycleError as error:
        cycle = [each for each in error.args[1][1:] if isinstance(each, Transaction)]
        return [f"no serial order: {' -> '.join(each.name for each in cycle)}", *map(str, cycle)]
    return []


def _data_order(transactions, finals):
    """A key's version is the length of its list."""
    writers, readers = {}, []
    for transaction in transactions:
        for operation in transaction.operations:
            key, value = operation.key, operation.value
            version = 0 if value is None else finals[key].index(value) + 1
            if isinstance(operation, Read):
                readers.append((key, version, transaction))
            else:
                writers[key, version] = transaction
    for (key, version), writer in writers.items():
        if version > 1:
            yield writers[key, version - 1], writer
    for key, version, reader in readers:
        if version > 0:
            yield writers[key, version], reader
        if overwriter := writers.get((key, version + 1)):
            yield reader, overwriter


def _real_time(transactions):
    """Through a chain of instants, which takes far fewer edges than all pairs."""
    ends = sorted({each.end for each in transactions})
    yield from pairwise(ends)
    for transaction in transactions:
        yield transaction, transaction.end
        if earlier := bisect_left(ends, transaction.start):
            yield ends[earlier - 1], transaction


def _client_order(transactions):
    """A request with an unknown outcome may still be on its way, so later ones may overtake it."""
    for transaction in transactions:
        for earlier in transaction.follows:
            if earlier.end < inf:
                yield earlier, transaction
