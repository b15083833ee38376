"""Every data command, small and large, on one node beside Redis with its AOF on."""

import os
import re
import statistics
import time
from functools import partial
from hashlib import sha1
from itertools import chain, count
from random import Random
from typing import Literal

from batches import Batch, send_once
from command_cases import LARGE, SMALL, Case, Words, case_of, data_commands, filling
from cyclopts import run
from harness import REDIS, SLOTWISE, Comparison, Sample, Server, load, start

VALUE_SIZES = {"1 KB": (1_000, 200_000), "100 KB": (100_000, 5_000), "10 MB": (10_000_000, 100)}
CALL = b"return redis.call(unpack(ARGV))"
# Compaction would be charged to whichever command it met.
NO_COMPACTION = {"auto_aof_rewrite_percentage": 0}
READ_PASSES = 3
WORST_SHOWN = 10
# No key has the name of an earlier one, which a server may still have work queued for.
_FIRST_NUMBERS = count(step=SMALL.keys)

Way = Literal["node", "multi", "lua"]


def main(
    way: Way = "node",
    rounds: int = 1,
    pipeline: int = 16,
    only: str = "",
    idle: bool = False,
    values: bool = False,
) -> None:
    """Time each command. A rate is of requests for each second of the server's CPU.

    Parameters
    ----------
    way
        `multi` sends each pipeline as a transaction, and `lua` each command from a script.
    only
        A regular expression for the names of the rows.
    idle
        Do not look each key up beforehand. Slotwise must then unpack each small collection.
    values
        Time SET and GET of large values, unpipelined and by the clock, instead.
    """
    table = Comparison(f"{way}: --durability async against appendonly yes", rounds)
    with (
        start(SLOTWISE, durability="async", **NO_COMPACTION) as ours,
        start(REDIS, appendonly="yes", **NO_COMPACTION) as peer,
    ):
        if values:
            for name, (size, requests) in VALUE_SIZES.items():
                for verb in ("SET", "GET"):
                    measure = partial(_load_values, verb=verb, size=size, requests=requests)
                    table.add(f"{verb} {name}", ours, peer, measure)
        for case in [] if values else _cases(peer):
            if re.search(only, case.name):
                table.add(case.name, ours, peer, partial(_measure, case, way, pipeline, idle))
    table.show()
    ratios = table.rate_ratios
    worst = [f"{name} {ratios[name]:.2f}" for name in sorted(ratios, key=ratios.get)]
    mean = statistics.geometric_mean(ratios.values())
    print(f"{len(ratios)} rows, geometric mean {mean:.2f}. Worst:", "; ".join(worst[:WORST_SHOWN]))


def _cases(peer: Server) -> list[Case]:
    with peer.connect() as client:
        known = set(client.command_list())
    commands = [each for each in data_commands() if each.name.encode() in known]
    return [case_of(command, size) for command in commands for size in (SMALL, LARGE)]


def _measure(case: Case, way: Way, pipeline: int, idle: bool, server: Server) -> Sample:
    """Each request has keys of its own, so a write finds what it is to change or remove."""
    first = next(_FIRST_NUMBERS)
    numbers = list(range(first, first + case.size.keys))
    words = _fill(server, case, numbers)
    lookups = [[b"TYPE", _key(place, number)] for place in case.existing for number in numbers]
    if lookups and not idle:
        send_once(server, _in_batches(lookups, 200))
    numbers *= 1 if case.writes else READ_PASSES
    Random(1).shuffle(numbers)
    requests = [words.copy() for _ in numbers]
    for request, number in zip(requests, numbers, strict=True):
        for place in case.keys:
            request[place] = _key(place, number)
        if way == "lua":
            request[:0] = [b"EVALSHA", sha1(CALL).hexdigest().encode(), b"0"]
    batches = _in_batches(requests, pipeline)
    if way == "multi":
        batches = [[[b"MULTI"], *batch, [b"EXEC"]] for batch in batches]
    try:
        sample = send_once(server, batches)
    except RuntimeError as error:
        raise RuntimeError(f"{case.name}: {error}") from None
    return Sample(sample.rate * pipeline, sample.cpu_microseconds / pipeline)


def _fill(server: Server, case: Case, numbers: list[int]) -> list[bytes]:
    """Returns the case's words."""
    with server.connect() as client:
        client.execute_command("FLUSHALL SYNC")
        # Otherwise this case would pay for freeing the last one's keys.
        while client.info("memory")["lazyfree_pending_objects"]:
            time.sleep(0.005)
        client.script_load(CALL)
        models = [filling(case.kind, case.size, f"model:{shift}", shift) for shift in (0, 2)]
        send_once(server, [[_encoded(words) for words in chain(*models)]])
        payload = client.dump("model:0") if "payload" in case.words else b""
    copies = [
        [b"COPY", b"model:%d" % (index % 2 * 2), _key(place, number)]
        for index, place in enumerate(case.existing)
        for number in numbers
    ]
    if copies:
        send_once(server, _in_batches(copies, 200))
    return [payload if word == b"payload" else word for word in _encoded(case.words)]


def _key(place: int, number: int) -> bytes:
    return b"key:%d:%08d" % (place, number)


def _encoded(words: Words) -> list[bytes]:
    return [str(word).encode() for word in words]


def _in_batches(requests: Batch, size: int) -> list[Batch]:
    return [requests[first : first + size] for first in range(0, len(requests), size)]


def _load_values(server: Server, verb: str, size: int, requests: int) -> Sample:
    # Large values fill the disk's bandwidth. Neither server is to pay for what the other left.
    os.sync()
    keys = min(requests // 10, 1000)
    return load(server, ["-d", str(size), "-t", verb], count=requests, keys=keys)


if __name__ == "__main__":
    run(main)
