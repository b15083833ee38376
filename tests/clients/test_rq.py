import pytest
from redis import Redis
from rq import Queue, Worker

from tests.clients.programs import jobs
from tests.clients.support import rq_worker, shards_holding, wait_for_blocked_clients
from tests.support.processes import wait_until


@pytest.fixture
def queues(cluster, launch):
    worker = rq_worker(launch, cluster.url, "high", "low")
    with Redis.from_url(cluster.url) as client:
        yield Queue("high", connection=client), Queue("low", connection=client)
    assert worker.is_running


def outcome_of(job):
    return wait_until(job.latest_result)


def result_of(job):
    return outcome_of(job).return_value


def test_two_queues_and_a_dependency(cluster, queues, tmp_path):
    high, low = queues
    first = low.enqueue(jobs.pass_gate, str(tmp_path))
    dependent = high.enqueue(jobs.total, [1, 2], depends_on=first)
    squares = [
        queues[number % 2].enqueue(jobs.square, number, job_id=f"j{number}") for number in range(10)
    ]
    broken = low.enqueue(jobs.square, "text")
    assert dependent.get_status() == "deferred"
    (tmp_path / "open").touch()

    assert result_of(dependent) == 3
    assert [result_of(job) for job in squares] == [number * number for number in range(10)]
    assert "TypeError" in outcome_of(broken).exc_string
    assert low.failed_job_registry.get_job_ids() == [broken.id]
    assert Worker.count(connection=high.connection) == 1
    assert shards_holding(cluster, "rq:job:*") == 3


def test_a_worker_outlives_a_primary_while_busy_and_while_idle(cluster, queues, tmp_path):
    high, low = queues
    first = low.enqueue(jobs.pass_gate, str(tmp_path))
    dependent = high.enqueue(jobs.total, [1, 2], depends_on=first)
    wait_until((tmp_path / "waiting").exists)
    victim = cluster.primary(first.key)
    victim.kill()
    (tmp_path / "open").touch()
    assert result_of(dependent) == 3

    cluster.restart(victim)
    cluster.wait_until_ready()
    wait_for_blocked_clients(cluster, 1)
    cluster.primary(high.key).kill()
    assert [result_of(queue.enqueue(jobs.square, 3)) for queue in queues] == [9, 9]
