"""The checker finds each anomaly, also where every key alone is linearizable."""

from math import inf

from slotwise.chaos.history import ListAppend, Read
from tests.simulation.serializability import Transaction, anomalies


def transaction(start, end, writes=(), reads=(), follows=()):
    """It appends b"1" to each key of `writes`. `reads` maps keys to what it saw."""
    operations = [ListAppend(key, b"1", start, end) for key in writes]
    operations += [Read(key, value, start, end) for key, value in dict(reads).items()]
    return Transaction("t", start, operations, end, list(follows))


def verdict(history, **finals):
    found = anomalies(history, {b"x": [b"1"], b"y": [b"1"]} | _encoded(finals))
    return found[0].partition(":")[0] if found else None


def _encoded(finals):
    return {key.encode(): items for key, items in finals.items()}


def test_a_reader_may_see_all_or_none_of_a_concurrent_transaction():
    write = transaction(0, 9, [b"x", b"y"])
    before = transaction(1, 2, reads={b"x": None, b"y": None})
    after = transaction(3, 4, reads={b"x": b"1", b"y": b"1"})
    assert verdict([write, before, after]) is None


def test_a_reader_may_not_see_half_of_one():
    write, read = transaction(0, 9, [b"x", b"y"]), transaction(1, 2, reads={b"x": b"1", b"y": None})
    assert verdict([write, read]) == "no serial order"


def test_nor_may_two_readers_one_after_the_other():
    first, second = transaction(1, 2, reads={b"x": b"1"}), transaction(3, 4, reads={b"y": None})
    assert verdict([transaction(0, 9, [b"x", b"y"]), first, second]) == "no serial order"


def test_write_skew():
    one, other = transaction(0, 9, [b"x"], {b"y": None}), transaction(0, 9, [b"y"], {b"x": None})
    assert verdict([one, other]) == "no serial order"


def test_an_unknown_outcome_is_all_or_nothing():
    history = [transaction(0, inf, [b"x", b"y"])]
    assert verdict(history) is verdict(history, x=[], y=[]) is None
    assert verdict(history, y=[]) == "partly applied"
    assert verdict(history, y=[b"1", b"1"]) == "duplicated"


def test_a_pipeline_keeps_its_order_unless_the_earlier_outcome_is_unknown():
    def history(end_of_first):
        first = transaction(0, end_of_first, [b"x"])
        second = transaction(0, 9, [b"y"], follows=[first])
        return [first, second, transaction(1, 2, reads={b"x": None, b"y": b"1"})]

    assert verdict(history(9)) == "no serial order"
    assert verdict(history(inf)) is None
