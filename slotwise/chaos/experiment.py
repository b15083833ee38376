"""One scenario on one throwaway cluster."""

import gc
import time
from collections.abc import Callable
from random import Random
from typing import Any

import trio
from redis import RedisError

from slotwise.chaos.clients import Clients
from slotwise.chaos.injector import ExperimentAborted, FaultInjector
from slotwise.chaos.options import Options
from slotwise.chaos.record import Record
from slotwise.chaos.scenarios import Scenario
from slotwise.chaos.workloads import Bank, Lists
from slotwise.local.cluster import LocalCluster
from slotwise.local.errors import LaunchError
from slotwise.local.testbed import Testbed

_WARM_SECONDS = 2.0
_COOL_SECONDS = 1.0
_READ_SECONDS = 30.0


def run_experiment(
    cluster: Testbed, scenario: Scenario, options: Options
) -> tuple[Record, dict[bytes, list[bytes]]]:
    """Returns the record and each key's final list, unless that could not be read."""
    view, record = cluster.view(), Record()
    is_bank = options.workload == "bank"
    workload = Bank(view, record, Random(options.seed)) if is_bank else Lists(view, record)
    young, middle, old = gc.get_threshold()
    # A full collection of the history would pause the clients, and look like an outage.
    gc.set_threshold(young, middle, 1 << 30)
    try:
        trio.run(_play, cluster, scenario, options, workload, record)
    except BaseExceptionGroup as group:
        if not isinstance(first := _first_of(group), ExperimentAborted):
            raise first from None
        record.findings.append(first.args)
    finally:
        gc.set_threshold(young, middle, old)
    record.seconds = record.seconds or record.now()
    try:
        return record, _read_back(cluster, workload)
    except (LaunchError, RedisError) as error:
        record.findings.append(("unreadable", str(error)))
        return record, {}


async def _play(
    cluster: Testbed, scenario: Scenario, options: Options, workload: Lists, record: Record
) -> None:
    is_proxied = options.workload != "direct"
    proxy = cluster.proxy if is_proxied and isinstance(cluster, LocalCluster) else None
    async with trio.open_nursery() as tasks:
        injector = FaultInjector(cluster, Clients(cluster, proxy, workload, record, tasks), record)
        await trio.sleep(_WARM_SECONDS)
        if record.failures and not record.served:
            raise ExperimentAborted(
                "stuck", f"every write failed before any fault: {record.failures[0][1]}"
            )
        await injector.until_served()
        await scenario.play(injector, options)
        await injector.until_served()
        await injector.until_healthy()
        await trio.sleep(_COOL_SECONDS)
        await injector.until_served()
        record.seconds = record.now()
        await injector.until_clients_stop()
        injector.check_for_crashes()
        tasks.cancel_scope.cancel()


def _first_of(error: BaseException) -> BaseException:
    return _first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _read_back(cluster: Testbed, workload: Lists) -> dict[bytes, list[bytes]]:
    lists = {
        key: [value.rstrip() for value in _ask_primary(cluster, "LRANGE", key, 0, -1)]
        for key in workload.keys
    }
    workload.audit(lists, {key: _ask_primary(cluster, "GET", key) for key in workload.accounts})
    return lists


def _ask_primary(cluster: Testbed, command: str, key: bytes, *arguments: int) -> Any:
    """Asks again after an error, as the key's slot may just have moved."""
    deadline = time.monotonic() + _READ_SECONDS
    while True:
        try:
            with cluster.connect(cluster.primary(key), socket_timeout=_READ_SECONDS) as client:
                ask: Callable[..., Any] = client.execute_command
                return ask(command, key, *arguments)
        except RedisError:
            if time.monotonic() > deadline:
                raise
