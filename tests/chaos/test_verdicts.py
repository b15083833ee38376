"""From a record to the figures and the page."""

import re
from itertools import combinations
from random import Random

import pytest

from slotwise.chaos import mix, summary
from slotwise.chaos.history import ListAppend, Read
from slotwise.chaos.page import render
from slotwise.chaos.record import Fault, Record, RoleChange
from slotwise.chaos.result import Report, Result, measure
from slotwise.chaos.workloads import Bank
from slotwise.local.view import View

VIEW = View(
    b"cluster_state:ok\r\ncluster_current_epoch:2\r\n",
    b"a h:1@2 master - 0 0 1 connected 0-8191\nb h:3@4 master - 0 0 2 connected 8192-16383\n",
)


def failover():
    """Key `k` is out from 1.0 s to 2.5 s. Meanwhile its old primary answers a write, and a read."""
    record = Record(seconds=3.0)
    record.served = [
        ListAppend(b"k", b"1", 0.9, 1.0),
        *(ListAppend(b"other", b"%d" % n, n - 0.1, n) for n in (1, 2)),
        ListAppend(b"k", b"3", 2.4, 2.5),
    ]
    record.history = [*record.served, ListAppend(b"k", b"2", 1.7, 1.8), Read(b"k", b"1", 2.6, 2.7)]
    record.roles = [
        RoleChange("node-1", "primary", 0),
        RoleChange("node-2", "replica", 0),
        RoleChange("node-2", "primary", 2.3),
    ]
    record.faults = [Fault("cut off", "node-1", 1.0)]
    return record, {b"k": [b"1", b"3"], b"other": [b"1", b"2", b"2"]}


def test_the_figures_of_a_failover():
    measures = measure(*failover())
    assert (measures.outage, measures.outage_start, measures.failovers) == (1.5, 1.0, 1)
    assert sum(moment.lost for moment in measures.timeline) == 1
    row = summary.row(Result("kill", "Slotwise", "direct", measures))
    assert row == ["kill", "Slotwise", "1.50 s", "5", "1", "1", "1", "FAILED"]


def test_an_outage_that_never_ends_lasts_to_the_end():
    record, lists = failover()
    record.seconds = 10.0
    assert measure(record, lists).outage == 8.0


def test_the_page_keeps_text_as_text_and_loads_nothing():
    record, lists = failover()
    record.findings.append(("crashed", "<script>alert(1)</script>"))
    results = [
        Result("kill", "<b>", "direct", measure(record, lists)),
        Result("bank", "Redis", "bank", note="<u>"),
        Result("freeze", "Slotwise", "direct", measure(Record(seconds=2.0), {})),
    ]
    page = render(Report(1, 3, 1, {"<b>": {"<u>": "<script>"}}, results))
    assert not re.search(r"<script|<b>|<u>|src=|url\(|https?:|href=\"[^#]", page)
    assert "longest outage 1.50 s" in page and "node-2: primary from 2.30 s" in page
    assert "FAILED, crashed" in page


@pytest.fixture
def bank():
    record = Record()
    return Bank(VIEW, record, Random(0)), record


def test_the_bank_catches_a_total_that_is_off(bank):
    bank, record = bank
    bank.saw(b"k", [b"5", None, b"-5"], 0)
    assert not record.findings
    bank.saw(b"k", [b"5", None, b"0"], 0)
    assert [kind for kind, _ in record.findings] == ["unbalanced"]


@pytest.mark.parametrize(
    ("listed", "paid", "received", "torn"),
    [(1, 1, 1, 0), (0, 0, 0, 0), (1, 1, 0, 1), (1, 0, 0, 2), (0, 1, 1, 2), (1, 2, 2, 2)],
)
def test_the_bank_catches_a_transfer_that_is_not_whole(bank, listed, paid, received, torn):
    bank, record = bank
    value, _ = bank.write(b"k")
    _, payer, payee, amount = value.split()
    balances = {payer: b"%d" % (-int(amount) * paid), payee: b"%d" % (int(amount) * received)}
    bank.audit({b"k": [value] * listed}, balances)
    assert [kind for kind, _ in record.findings] == ["torn"] * torn


def test_a_seed_fixes_faults_that_overlap_but_never_on_one_process():
    steps = mix.plan(7, 300, 6)
    assert steps == mix.plan(7, 300, 6) != mix.plan(8, 300, 6)
    overlapping = [(a, b) for a, b in combinations(steps, 2) if b.time < a.time + a.seconds]
    assert overlapping and not any(set(a.needs) & set(b.needs) for a, b in overlapping)
