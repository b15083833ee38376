"""Job queues and socket.io, on their default settings, work on while every primary is killed."""

import re
import time

from tests.clients.support import celery_worker, command_for, rq_worker
from tests.proxy.support import key_on
from tests.support.processes import wait_until

SHARDS = range(3)
# Long enough for a write of each library to reach the primary, and well below the node timeout.
STALL_SECONDS = 0.15


def wait_for_progress(producers):
    seen = {name: len(program.records()) for name, program in producers.items()}
    for name, program in producers.items():

        def has_advanced(program=program, name=name):
            assert program.is_running, name
            return len(program.records()) > seen[name]

        wait_until(has_advanced, f"{name} to finish a job")


def kill_with_writes_in_doubt(cluster, key):
    """The replica is frozen for a moment, so that it gets writes which are never answered."""
    primary, [replica] = cluster.primary(key), cluster.replicas(key)
    cluster.freeze(replica)
    time.sleep(STALL_SECONDS)
    primary.kill()
    cluster.thaw(replica)
    return primary


def test_no_error_and_each_job_runs_once(cluster, launch, tmp_path, capfd):
    url, port = cluster.url, cluster.proxy.port
    workers = [celery_worker(launch, url), rq_worker(launch, url)]
    commands = {
        "celery": [*command_for("producer.py"), "celery", url],
        "rq": [*command_for("producer.py"), "rq", url],
        "bullmq": [*command_for("bullmq.js"), "load", port],
        "socket.io": [*command_for("socket_io.js"), port],
    }
    producers = {name: launch(*command, tmp_path / name) for name, command in commands.items()}

    for shard in SHARDS:
        cluster.wait_until_ready()
        wait_for_progress(producers)
        cluster.restart(kill_with_writes_in_doubt(cluster, key_on(shard)))
    wait_for_progress(producers)

    for name, program in producers.items():
        program.finish()
        numbers = list(range(len(program.records())))
        assert program.records() == numbers, name
        assert sorted(map(int, (tmp_path / name).read_text().split())) == numbers, name
    assert all(worker.is_running for worker in workers)
    logs = capfd.readouterr().err + "".join(worker.output() for worker in workers)
    assert not re.search("Error|ERROR|Traceback", logs), logs
