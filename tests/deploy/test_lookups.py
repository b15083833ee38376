"""Addresses that fail are logged with the cause, and a silent name server holds nothing up."""

import logging
import socket
import threading
import time
from functools import partial

import pytest
import trio

from slotwise.node.config.settings import Config
from slotwise.node.network.transport import Transport
from slotwise.node.system import outage_log
from slotwise.node.system.outage_log import GRACE_SECONDS, OutageLog
from slotwise.node.wire.reactor import Reactor
from slotwise.status.diagnosis import diagnose
from slotwise.status.survey import Surveyor


@pytest.fixture
def name_server(monkeypatch):
    """It knows no name, and says nothing about `silent`. Yields the names that it was asked."""
    asked, is_over, real = [], threading.Event(), socket.getaddrinfo

    def getaddrinfo(host, *args, flags=0, **options):
        if host == "127.0.0.1" or flags & socket.AI_NUMERICHOST:
            return real(host, *args, flags=flags, **options)
        asked.append(host)
        if host.startswith("silent"):
            is_over.wait()
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    yield asked
    is_over.set()


def test_each_reason_is_logged_once_and_then_the_recovery(caplog):
    caplog.set_level(logging.INFO)
    now = 0.0
    outages = OutageLog(lambda: now, "reach")
    outages.failed("brief", "refused")
    outages.succeeded("brief")
    for reason in ["starting", "refused", "refused", "no route", "refused"]:
        outages.failed("a:1", reason)
        now += GRACE_SECONDS
    outages.succeeded("a:1")
    outages.succeeded("a:1")
    assert caplog.messages == [
        "Cannot reach a:1: refused",
        "Cannot reach a:1: no route",
        "Can reach a:1 now",
    ]


def test_a_failed_dial_names_the_address_and_the_cause(name_server, caplog, monkeypatch):
    monkeypatch.setattr(outage_log, "GRACE_SECONDS", 0)

    async def dial_each(port):
        dial = partial(Transport(Config(), Reactor()).dial, port=port)
        for _ in range(3):
            assert await dial("127.0.0.1", seconds=60) is None
            assert await dial("unknown", seconds=60) is None
            assert await dial("silent-seed", seconds=0.01) is None

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        trio.run(dial_each, port)
    assert caplog.messages == [
        f"Cannot reach 127.0.0.1:{port}: Connection refused",
        f"Cannot reach unknown:{port}: Name or service not known",
        f"Cannot reach silent-seed:{port}: the name server does not answer",
    ]
    assert name_server.count("silent-seed") == 1


def test_status_waits_for_a_name_no_longer_than_for_a_node(name_server):
    started = time.monotonic()
    report = diagnose(Surveyor("silent-proxy:6379", 0.05).survey())
    assert time.monotonic() - started < 5
    assert report.problems == ["Cannot ask silent-proxy:6379: the name server does not answer."]
