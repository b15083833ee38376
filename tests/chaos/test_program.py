"""The user's program, without a cluster."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from slotwise.chaos.program import LOG_NAME, Program
from slotwise.chaos.record import Record
from tests.support.processes import wait_until


@pytest.fixture
def start(tmp_path):
    started = []

    def start(command):
        urls = {"url": "redis://:p%20w@plain", "cluster_url": "redis://:p%20w@aware"}
        record = Record()
        cluster = SimpleNamespace(logs=tmp_path, password="p w", **urls)
        started.append(Program(command, cluster, record))
        return started[-1], record

    yield start
    for program in started:
        program.stop(0)


def test_it_gets_the_addresses_and_its_output_keeps_no_password(start, tmp_path):
    program, record = start(
        "echo $REDIS_URL; printf \"$(printf '\\377') %s\" $REDIS_CLUSTER_URL >&2; exit 3"
    )
    wait_until(program.has_ended)
    program.stop()
    assert [(line.source, line.text) for line in record.lines] == [
        ("stdout", "redis://:(hidden)@plain"),
        ("stderr", "\ufffd redis://:(hidden)@aware"),
    ]
    assert (record.program.status, record.program.was_stopped) == (3, False)
    assert "p%20w" not in (tmp_path / LOG_NAME).read_text()


def test_a_flood_of_output_is_whole_only_in_the_log(start, tmp_path):
    program, record = start("seq 200000")
    wait_until(program.has_ended)
    program.stop()
    assert len(record.lines) < 2000 and len(record.lines) + record.program.omitted_lines == 200000
    assert (tmp_path / LOG_NAME).read_text().split() == [str(n + 1) for n in range(200000)]


@pytest.mark.parametrize(
    ("handler", "seconds", "status"), [("-", 60, None), ("'exit 4'", 60, 4), ("''", 0.1, -9)]
)
def test_one_that_still_runs_is_stopped_with_its_children(start, handler, seconds, status):
    inner = f"trap {handler} TERM; sleep 100 & echo \\$!; wait"
    program, record = start(f'cd / && sh -c "{inner}"')
    child = Path("/proc", wait_until(lambda: record.lines)[0].text, "cmdline")
    program.stop(seconds)
    assert (record.program.status, record.program.was_stopped) == (status, True)
    wait_until(lambda: not os.path.exists(child) or not child.read_bytes())
