import json

import pytest
from msgspec.structs import replace
from rich.console import Console

from slotwise.cluster.map import Move
from slotwise.status.command import status
from slotwise.status.diagnosis import diagnose
from slotwise.status.display import display
from slotwise.status.survey import ServerAnswers
from tests.support.processes import free_port
from tests.watching.scene import Scene, node_id

ONE_COPY = "Shard 1 is down to one live copy, and cannot fail over."


def shown(report):
    console = Console(width=80, color_system=None)
    with console.capture() as capture:
        console.print(display(report))
    return [" ".join(line.split()) for line in capture.get().splitlines()]


def test_a_healthy_cluster():
    lines = shown(Scene().report())
    assert lines[0] == "Healthy: 3 shards, 6 nodes, 5 voters, 3,003 keys"
    assert lines[2] == "Shard Slots Node Role State Lag Keys Memory Cmd/s"
    assert lines[4].endswith("db:7000 primary serving 1,001 2.0 MB 7")
    assert lines[5] == "db:7003 replica in sync 40 B 1,001 2.0 MB 7"


@pytest.mark.parametrize(
    ("scene", "health", "problems"),
    [
        (Scene().fail(3).drop(3), "degraded", ["Replica db:7003 has failed.", ONE_COPY]),
        (Scene().drop(3), "degraded", ["Replica db:7003 is catching up.", ONE_COPY]),
        (Scene().say(3, loading="1"), "degraded", ["Replica db:7003 is loading.", ONE_COPY]),
        (Scene().silence(3), "degraded", ["gives no answer here (refused).", ONE_COPY]),
        (Scene().fail(0), "down", ["Shard 1 is down: its primary db:7000 has failed."]),
        (Scene().fail(0).drop(3), "down", ["no in-sync replica can take over.", "catching up."]),
        (Scene().say(1, loading="1"), "down", ["its primary db:7001 is loading its data."]),
        (Scene().say(*range(6), cluster_leader=""), "degraded", ["Voters that answer: 5 of 5."]),
        (Scene().say(2, aof_last_write_status="err"), "degraded", ["Its disk may be full."]),
        (
            Scene().say(1, 4, maxmemory="2050000", maxmemory_policy="noeviction"),
            "degraded",
            ["db:7001 uses 98% of maxmemory, beyond which it refuses writes."],
        ),
        (Scene().say(1, maxmemory="2000000", maxmemory_policy="allkeys-lru"), "healthy", []),
        (Scene().silence(*range(6)), "down", ["refused."] * 6),
    ],
)
def test_what_is_wrong(scene, health, problems):
    report = scene.report()
    assert report.health == health
    assert len(report.problems) == len(problems), report.problems
    assert all(map(str.endswith, report.problems, problems)), report.problems


def test_nodes_are_named_unless_they_all_have_the_same_name():
    scene = Scene().fail(3).drop(3)
    for names, label in [("aaaaaa", "db:7003"), ("abcdef", "d (db:7003)")]:
        for member, name in zip(scene.map.members.values(), names, strict=True):
            scene.map = scene.map.with_member(replace(member, name=name))
        assert scene.report().problems[0] == f"Replica {label} has failed."
        assert f"{label} replica failed" in "".join(shown(scene.report()))


def test_too_few_voters_and_copies_are_notes():
    report = Scene(2, 0).report()
    assert (report.health, report.problems) == ("healthy", [])
    assert shown(report)[1:3] == [
        "Note: Automatic failover needs three voters, and this cluster has 1.",
        "Note: No replica, and so one copy of the data: shard 1, shard 2.",
    ]


def test_a_move_to_an_empty_shard_that_has_failed():
    scene = Scene(2, 1).fail(1)
    full, empty = scene.map.shards
    shards = replace(full, slots=((0, 16383),)), replace(empty, slots=())
    scene.map = replace(scene.map, shards=shards, moves=(Move(1, full.id, empty.id, ((0, 99),)),))
    report = scene.report()
    assert report.health == "degraded"
    assert shown(report)[1:3] == [
        "! Shard 2 is down: its primary db:7001 has failed.",
        "Moving 100 slots from shard 1 to 2.",
    ]


def test_the_newest_map_of_the_same_cluster_counts():
    readings = Scene().readings()
    readings[1].cluster = replace(Scene().drop(3).map, epoch=50)
    readings[2].cluster = replace(Scene().map, epoch=99, cluster_id="d" * 40)
    report = diagnose(readings)
    assert (report.epoch, report.shards[0].nodes[1].is_in_sync) == (50, False)


def test_a_node_that_waits_for_its_cluster():
    report = diagnose([ServerAnswers(("db", 7000), {"loading": "0"}, node_id(1))])
    assert report.health == "down"
    assert report.problems == [
        "Node 11111111 is in no cluster yet. Its log says what it waits for."
    ]


def test_a_servers_words_stay_text():
    report = diagnose([ServerAnswers(("db", 7000), error="[red]\x1b[2J")])
    assert shown(report)[1] == r"! 'Cannot ask db:7000: [red]\x1b[2J.'"


def test_a_standalone_node(real_node, capsys):
    with pytest.raises(SystemExit, match="0"):
        status(address=f"127.0.0.1:{real_node.port}", json=True, timeout=60)
    (node,) = json.loads(capsys.readouterr().out)["other_nodes"]
    assert (node["role"], node["state"]) == ("standalone", "serving")
    assert node["memory_bytes"] > 0


def test_nothing_there(capsys):
    with pytest.raises(SystemExit, match="2"):
        status(address=f"127.0.0.1:{free_port()}")
    assert capsys.readouterr().out.endswith(": Connection refused.\n")


def test_watching_goes_on_through_an_outage_until_interrupted(monkeypatch, capsys):
    naps = iter([None, KeyboardInterrupt])

    def sleep(seconds):
        if interruption := next(naps):
            raise interruption

    monkeypatch.setattr("slotwise.status.command.sleep", sleep)
    status(address=f"127.0.0.1:{free_port()}", watch=True, json=True)
    lines = capsys.readouterr().out.splitlines()
    assert [json.loads(line)["health"] for line in lines] == ["down", "down"]
