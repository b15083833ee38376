"""The checker must find each kind of violation, and none in a history that has an order."""

import pytest

from slotwise.chaos.history import ListAppend, Read, violations

FIRST, SECOND = ListAppend(b"k", b"1", 0, 1), ListAppend(b"k", b"2", 2, 3)


@pytest.mark.parametrize(
    ("more", "final", "kinds"),
    [
        (
            [Read(b"k", b"1", 1.5, 2.5), Read(b"k", b"2", 2.1, 2.2), Read(b"k", None, 0, 9)],
            "12",
            [],
        ),
        ([ListAppend(b"k", b"3", 0)], "12", []),
        ([ListAppend(b"k", b"3", 0)], "123", []),
        ([Read(b"k", b"1", 4, 5, may_be_stale=True)], "12", []),
        ([], "1", ["lost"]),
        ([], "122", ["duplicated"]),
        ([], "21", ["reordered"]),
        ([ListAppend(b"k", b"3", 4, 5, length=2)], "123", ["reordered"]),
        ([ListAppend(b"k", b"3", 4, is_refused=True)], "123", ["phantom"]),
        ([Read(b"k", b"1", 4, 5)], "12", ["stale"]),
        ([Read(b"k", b"2", 2.1, 2.2), Read(b"k", b"1", 2.3, 2.4)], "12", ["stale"]),
        ([ListAppend(b"k", b"3", 4), Read(b"k", b"3", 5, 6, may_be_stale=True)], "12", ["undone"]),
    ],
)
def test_verdicts(more, final, kinds):
    finals = {b"k": [digit.encode() for digit in final]}
    assert [found.kind for found in violations([FIRST, SECOND, *more], finals)] == kinds
