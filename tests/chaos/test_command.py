"""`slotwise chaos` on real processes."""

import json
import subprocess
import sys
from signal import SIGHUP, SIGINT, SIGTERM, getsignal, signal

import pytest

from slotwise.chaos import experiment, runner
from slotwise.chaos.command import chaos
from slotwise.chaos.systems import System
from slotwise.local.errors import LaunchError
from tests.support.processes import SLOTWISE, program


def results_in(out):
    return json.loads((out / "report.json").read_text())["results"]


@pytest.fixture
def in_process(monkeypatch):
    """For calling `chaos`: it does not linger, and its signal handlers are removed afterwards."""
    handlers = {each: getsignal(each) for each in (SIGINT, SIGTERM, SIGHUP)}
    monkeypatch.setattr(runner, "_COOL_SECONDS", 0)
    monkeypatch.setattr(experiment, "_LINGER_SECONDS", 0.1)
    monkeypatch.setattr(experiment, "_READY_POLL_SECONDS", 0.05)
    yield
    for number, handler in handlers.items():
        signal(number, handler)


def test_it_catches_what_async_durability_and_redis_lose_in_a_partition(
    tmp_path, capsys, in_process
):
    with pytest.raises(SystemExit) as exit:
        chaos(
            "partition",
            warm_up=0.1,
            against=(program("redis-server"),),
            against_setting=("cluster-node-timeout=300", "repl-diskless-sync-delay=0"),
            out=tmp_path,
            durability="async",
            cluster_node_timeout="500",
            requirepass="hunter2",
        )
    results, said = results_in(tmp_path), capsys.readouterr()
    assert exit.value.code == 1
    assert [result["system"].split()[0] for result in results] == ["Slotwise", "Redis"]
    for result in results:
        measures = result["measures"]
        assert measures["violations"]["lost"] > 0 and measures["failovers"] >= 1
        assert f" {measures['violations']['lost']:,} " in said.out
    written = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert len(written) > 12 and "hunter2" not in "".join([*written, *said])


def test_the_bank_survives_a_kill_and_redis_is_excused(tmp_path, capsys, in_process):
    servers = (program("redis-server"),)
    chaos("kill", workload="bank", shards=2, warm_up=0.1, against=servers, out=tmp_path)
    ours, theirs = results_in(tmp_path)
    assert ours["measures"]["writes"] > 0 and ours["measures"]["failovers"] >= 1
    assert theirs["measures"] is None and "no transactions across" in capsys.readouterr().out


SCENARIO = '''
from pathlib import Path

import slotwise


@slotwise.scenario(needs=["machine"])
def blackout(cluster, experiment):
    """The lights go out."""
    experiment.wait_until(Path(__file__).with_name("paid").exists)
    cluster.power_cut(*cluster.nodes)
    experiment.note("dark")
'''
PROGRAM = """
import os, pathlib, sys, time, redis

client = redis.from_url(os.environ["REDIS_URL"])
client.set("order", "paid")
pathlib.Path(__file__).with_name("paid").touch()
while client.get("order"):
    time.sleep(0.02)
sys.exit("the order is gone")
"""


def test_a_users_scenario_and_program_show_what_fsync_is_for(tmp_path):
    (tmp_path / "mine.py").write_text(SCENARIO)
    (tmp_path / "app.py").write_text(PROGRAM)
    options = "--shards 1 --replicas 2 --appendfsync no --proxy-hold-timeout 60000 --warm-up 0.1"
    own = [f"{tmp_path}/mine.py", f"--run={sys.executable} {tmp_path}/app.py", f"--out={tmp_path}"]
    command = [*SLOTWISE, "chaos", *own, *options.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    [result] = results_in(tmp_path)
    measures = result["measures"]
    assert done.returncode == 1 and measures["violations"]["lost"] > 0
    assert (result["scenario"], result["summary"]) == ("blackout", "The lights go out.")
    assert measures["program"]["status"] == 1 and "exit 1" in done.stdout
    assert "the order is gone" in done.stdout
    assert [line["text"] for line in measures["lines"]] == ["dark", "the order is gone"]
    assert "the order is gone" in (tmp_path / "report.html").read_text()


def test_what_redis_cannot_do_is_said_before_anything_starts(
    tmp_path, capsys, monkeypatch, in_process
):
    def fail_to_start(system, *_):
        said.append(capsys.readouterr().err)
        raise LaunchError("no ports")

    said, servers = [], (program("redis-server"),)
    monkeypatch.setattr(System, "run", fail_to_start)
    monkeypatch.setenv("SLOTWISE_DURABILITY", "async")
    with pytest.raises(SystemExit) as exit:
        chaos("kill", "power-cut", "restart", shards=2, against=servers, out=tmp_path)
    before = said[0]
    assert "will not run kill. It cannot fail over with fewer than 3 shards" in before
    assert "will not run power-cut. Faults of the disk" in before
    assert "differs in restart. It keeps no log" in before
    assert exit.value.code == 2 and "did not start: no ports" in capsys.readouterr().out
    assert "durability async" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("def plain(cluster, experiment): pass", "has no scenario"),
        ("from slotwise.chaos.scenarios import kill", "has no scenario"),
        ("def (", "SyntaxError"),
        ("1 / 0", "line 2: ZeroDivisionError"),
        ("@scenario\ndef one(cluster): pass", "takes two arguments"),
        ("@scenario\nasync def one(cluster, experiment): pass", "plain function"),
        ("@scenario(needs=['luck'])\ndef one(cluster, experiment): pass", "`needs` is a list"),
        ("@scenario\ndef kill(cluster, experiment): pass", "two scenarios are named kill"),
    ],
)
def test_a_bad_file_starts_nothing(tmp_path, capsys, monkeypatch, source, complaint):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(f"from slotwise import scenario\n{source}\n")
    with pytest.raises(SystemExit) as exit:
        chaos("kill", f"{tmp_path}/mine.py", out=tmp_path / "out")
    assert exit.value.code == 2 and complaint in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("scenarios", "options", "complaint"),
    [
        (["quake"], {}, "no scenario 'quake'"),
        (["quake.py"], {}, "no file quake.py"),
        ([], {"shard": "2"}, "did you mean --shards?"),
        ([], {"durability": "maybe"}, "bad value for 'durability'"),
        ([], {"run": " "}, "is empty"),
        ([], {"warm_up": float("nan")}, "warm-up must be"),
        ([], {"against": ("redis-server",), "against_setting": ("apendonly=yes",)}, "apendonly"),
        ([], {"against": ("redis-server",), "against_setting": ("appendonly=1",)}, "'yes' or"),
        ([], {"against": ("redis-server",), "against_setting": ("port=1",)}, "does not apply"),
        ([], {"shards": 1}, "needs 3 nodes"),
        ([], {"directory": "data"}, "--directory does not apply"),
        ([], {"against_setting": ("a=b",)}, "needs --against"),
        ([], {"against_setting": ("appendonly",)}, "NAME=VALUE"),
        ([], {"against": ("no-such-server",)}, "cannot run"),
        ([], {"against": ("true",)}, "is no redis-server"),
    ],
)
def test_bad_arguments_start_nothing(tmp_path, capsys, scenarios, options, complaint):
    if options.get("against") == ("redis-server",):
        program("redis-server")
    with pytest.raises(SystemExit) as exit:
        chaos(*scenarios, out=tmp_path / "out", **options)
    assert exit.value.code == 2 and complaint in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
