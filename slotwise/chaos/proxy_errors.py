"""Judges the errors that clients got from the proxy, which promises that a failure is a pause."""

from collections.abc import Iterator
from math import inf

from slotwise.chaos.record import Failure, Record
from slotwise.local.fault_log import STOPPED

# These report a limit of the disk or of a setting, and would come from a single Redis too.
_LIMITS = ("MISCONF", "NOREPLICAS", "OOM")
# The proxy does not send a request on that three primaries in a row were lost with.
_SUSPECTED = "CLUSTERDOWN Three primaries"
# The proxy times a hold by a clock that it reads once a turn.
_HOLD_SHARE = 0.95


def unpromised_errors(record: Record, hold_seconds: float) -> Iterator[tuple[str, str]]:
    """`hold_seconds` is the proxy's `proxy-hold-timeout`."""
    absences = list(_absences_of_proxy(record))

    def is_allowed(failure: Failure) -> bool:
        if failure.end - failure.start >= _HOLD_SHARE * hold_seconds:
            return True
        if not failure.is_reply:
            return any(failure.start <= end and start <= failure.end for start, end in absences)
        return any(cause in failure.message for cause in (_SUSPECTED, *_LIMITS))

    for failure in record.failures:
        if failure.route == "proxy" and not is_allowed(failure):
            waited = f"begun at {failure.start:.3f} s, after {failure.end - failure.start:.3f} s"
            yield "errored", f"a request through the proxy, {waited}: {failure.message}"


def _absences_of_proxy(record: Record) -> Iterator[tuple[float, float]]:
    """From each kill until the next proxy has answered a write."""
    for fault in record.faults:
        if fault.process == "proxy" and fault.kind in STOPPED:
            back = inf if fault.end is None else fault.end
            answers = (write.end for write in record.served if write.start >= back)
            yield fault.start, min(answers, default=inf)
