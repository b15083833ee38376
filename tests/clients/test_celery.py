import pytest
from celery import Celery, chord

from tests.clients.support import celery_worker, shards_holding, wait_for_blocked_clients
from tests.support.processes import wait_until

JOBS = "tests.clients.programs.jobs"


@pytest.fixture
def app(cluster, launch):
    worker = celery_worker(launch, cluster.url)
    with Celery(broker=cluster.url, backend=cluster.url) as app:
        yield app
    assert worker.is_running


def sum_of_squares(app, count, *more):
    squares = [app.signature(f"{JOBS}.square", [number]) for number in range(count)]
    return chord([*more, *squares])(app.signature(f"{JOBS}.total"))


def test_a_worker_runs_a_chord(cluster, app):
    assert sum_of_squares(app, 50).get(timeout=60) == 40425
    assert shards_holding(cluster, "celery-task-meta-*") == 3
    assert app.send_task(f"{JOBS}.square", [7], countdown=0.1).get(timeout=60) == 49
    with pytest.raises(TypeError):
        app.send_task(f"{JOBS}.square", ["text"]).get(timeout=60)
    [reply] = app.control.ping(timeout=60, limit=1)
    assert list(reply.values()) == [{"ok": "pong"}]


def test_a_chord_outlives_the_primary_of_its_queue(cluster, app, tmp_path):
    result = sum_of_squares(app, 50, app.signature(f"{JOBS}.pass_gate", [str(tmp_path)]))
    wait_until((tmp_path / "waiting").exists)
    wait_until(lambda: result.parent.completed_count() == 50)
    wait_for_blocked_clients(cluster, 1)
    cluster.primary("celery").kill()
    (tmp_path / "open").touch()
    assert result.get(timeout=60) == 40426
