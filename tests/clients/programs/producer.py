"""Usage: producer.py <celery | rq> url journal

Queues numbered jobs and prints their results in order, until the input closes.
"""

import select
import sys
from itertools import count

from tests.clients.programs import jobs

AT_ONCE = 4
WAIT_SECONDS = 60


def with_celery(url):
    from celery import Celery

    app = Celery(broker=url, backend=url)

    def submit(*args):
        return app.send_task(f"{jobs.__name__}.record", args)

    return submit, lambda task: task.get(WAIT_SECONDS)


def with_rq(url):
    from redis import Redis
    from rq import Queue

    queue = Queue(connection=Redis.from_url(url))

    def submit(*args):
        return queue.enqueue(jobs.record, *args)

    def result_of(job):
        # One long wait would outlast redis-py's socket timeout while the worker starts.
        while (result := job.latest_result(timeout=1)) is None:
            pass
        return result.return_value

    return submit, result_of


if __name__ == "__main__":
    library, url, journal = sys.argv[1:]
    submit, result_of = {"celery": with_celery, "rq": with_rq}[library](url)
    numbers = count()
    while not select.select([sys.stdin], [], [], 0)[0]:
        for job in [submit(journal, next(numbers)) for _ in range(AT_ONCE)]:
            print(result_of(job), flush=True)
