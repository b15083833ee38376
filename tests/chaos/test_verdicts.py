"""From a record to the figures and the page."""

import re
from itertools import combinations
from random import Random

import pytest

from slotwise.chaos import mix, summary
from slotwise.chaos.history import ListAppend, Read
from slotwise.chaos.jobs import Jobs
from slotwise.chaos.page import render
from slotwise.chaos.proxy_errors import unpromised_errors
from slotwise.chaos.record import Failure, Line, ProgramRun, Record, RoleChange
from slotwise.chaos.result import Report, Result, measure
from slotwise.chaos.workloads import Bank
from slotwise.local.fault_log import Fault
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
    record.failures = [
        Failure(1.1, 1.2, "MOVED 1 h:1", route, True) for route in ("direct", "pinned")
    ]
    record.faults = [Fault("cut off", "node-1", 1.0)]
    return record, {b"k": [b"1", b"3"], b"other": [b"1", b"2", b"2"]}


def test_the_figures_of_a_failover():
    measures = measure(*failover())
    assert (measures.outage, measures.outage_start, measures.failovers) == (1.5, 1.0, 1)
    assert sum(moment.lost for moment in measures.timeline) == 1
    result = Result("kill", "Slotwise", "direct", measures)
    row = [summary.cells(result)[heading] for heading in summary.headings([result])]
    assert row[:-1] == ["kill", "Slotwise", "1.50 s", "1", "5", "1", "1", "1"]
    assert row[-1] == "FAILED: lost, stale, duplicated"


def test_an_outage_that_never_ends_lasts_to_the_end():
    record, lists = failover()
    record.seconds = 10.0
    assert summary.outage(measure(record, lists)) == "over 8.00 s"


def cells_of(record, lists):
    return summary.cells(Result("kill", "Slotwise", "direct", measure(record, lists)))


def test_lists_that_were_not_read_are_not_shown_as_whole():
    record, _ = failover()
    cells = cells_of(record, None)
    assert {cells[each] for each in ("lost", "duplicated", "stale", "verdict")} == {"not checked"}
    result = Result("kill", "Slotwise", "direct", measure(record, None))
    page = render(Report(1, 3, 1, {}, [result]))
    assert "bar unchecked" in page and "bar kept" not in page and "and kept" not in page


@pytest.mark.parametrize(
    ("end", "status", "shown", "verdict"),
    [
        (2.0, 0, "exit 0", "ok"),
        (2.0, 3, "exit 3", "FAILED: program"),
        (2.0, -9, "signal 9", "FAILED: program"),
        (3.0, None, "stopped", "ok, program not checked"),
        (0.5, 0, "exit 0", "ok, program not checked"),
        (0.5, 127, "exit 127", "FAILED: program"),
    ],
)
def test_a_program_passes_only_if_it_met_a_fault_and_said_so(end, status, shown, verdict):
    record = Record(seconds=3.0, faults=[Fault("dead", "node-1", 1.0)])
    record.program = ProgramRun(0, end, status)
    cells = cells_of(record, {})
    assert (cells["program"], cells["verdict"]) == (shown, verdict)


@pytest.mark.parametrize(("long", "ticks"), [(4.0, ["4", "4"]), (90.0, ["3", "90"])])
def test_a_short_run_gets_its_own_time_axis_beside_a_long_one(long, ticks):
    results = [Result("kill", "", "direct", measure(Record(seconds=n), {})) for n in (3.0, long)]
    charts = re.findall(r"<svg.*?</svg>", render(Report(1, 3, 1, {}, results)))
    assert [re.findall(r'"tick middle"[^>]*>(\d+) s', each)[-1] for each in charts] == ticks
    assert all(("axes of this scenario differ" in each) == (long == 90) for each in charts)


@pytest.mark.parametrize(
    ("start", "end", "message", "route", "is_violation"),
    [
        (1, 2, "CLUSTERDOWN The shard cannot be reached", "proxy", True),
        (1, 2, "CLUSTERDOWN The shard cannot be reached", "direct", False),
        (1, 1, "MOVED 1 h:1", "proxy", True),
        (1, 2, "no answer", "proxy", True),
        (1, 11, "UNKNOWN The node was lost", "proxy", False),
        (1, 1, "EXECABORT Discarded. MISCONF No space", "proxy", False),
        (19, 20.1, "no answer", "proxy", False),
        (21.5, 21.5, "not sent", "proxy", False),
        (21.5, 21.5, "READONLY", "proxy", True),
        (23, 23, "not sent", "proxy", True),
    ],
)
def test_through_the_proxy_an_error_needs_a_reason(start, end, message, route, is_violation):
    record = Record(faults=[Fault("dead", "node-1", 0.5), Fault("dead", "proxy", 20, 21)])
    record.served = [ListAppend(b"k", b"1", 22, 22.1)]
    record.failures = [Failure(start, end, message, route, True)]
    assert [kind for kind, _ in unpromised_errors(record, 10)] == ["errored"] * is_violation


@pytest.mark.parametrize(
    ("counts", "total", "delivered", "left", "in_doubt", "kinds"),
    [
        ([1, 2], 2, "a", "b", [], []),
        ([1, 3], 3, "a", "", [b"INCR", b"BLPOP"], []),
        ([1, 3], 3, "ab", "", [], ["miscounted"]),
        ([1, 1], 2, "ab", "", [], ["miscounted"]),
        ([1, 2], 1, "ab", "", [b"INCR"], ["miscounted"]),
        ([1, 2], 2, "aba", "", [], ["redelivered"]),
        ([1, 2], 2, "ab", "b", [], ["redelivered"]),
        ([1, 2], 2, "", "", [b"BLPOP"], ["undelivered"]),
    ],
)
def test_each_job_is_counted_and_delivered_once(counts, total, delivered, left, in_doubt, kinds):
    jobs = Jobs(Record(), b"queue", b"counter")
    jobs.counts, jobs.queued = counts, [b"a", b"b"]
    jobs.delivered = [job.encode() for job in delivered]
    jobs.in_doubt.update(in_doubt)
    assert [kind for kind, _ in jobs.audit(total, [job.encode() for job in left])] == kinds


def test_the_page_keeps_text_as_text_and_loads_nothing():
    record, lists = failover()
    record.findings.append(("crashed", "<script>alert(1)</script>"))
    record.program = ProgramRun(0, 2, 0)
    record.lines = [Line(1, "stderr", "<script>")]
    results = [
        Result('"><b>', "<b>", "direct", measure(record, lists), summary="<u>"),
        Result("bank", "Redis", "bank", note="<u>"),
        Result("freeze", "Slotwise", "direct", measure(Record(seconds=2.0), {})),
    ]
    page = render(Report(1, 3, 1, {"<b>": {"<u>": "<script>"}}, results, "<b>"))
    assert not re.search(r"<script|<b>|<u>|src=|url\(|https?:|href=\"[^#]", page)
    assert "longest outage 1.50 s" in page and "node-2: primary from 2.30 s" in page
    assert "duplicated, crashed" in page


@pytest.fixture
def bank():
    record = Record()
    return Bank(VIEW, record, "test", Random(0)), record


def test_the_bank_catches_a_total_that_is_off(bank):
    bank, record = bank
    bank.saw(b"k", [b"5", None, b"-5"], 0)
    assert not record.wrong_data
    bank.saw(b"k", [b"5", None, b"0"], 0)
    assert [kind for kind, _ in record.wrong_data] == ["unbalanced"]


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
    assert [kind for kind, _ in record.wrong_data] == ["torn"] * torn


def test_a_seed_fixes_faults_that_overlap_but_never_on_one_process():
    steps = mix.plan(7, 300, 6)
    assert steps == mix.plan(7, 300, 6) != mix.plan(8, 300, 6)
    overlapping = [(a, b) for a, b in combinations(steps, 2) if b.time < a.time + a.seconds]
    assert overlapping and not any(set(a.needs) & set(b.needs) for a, b in overlapping)
