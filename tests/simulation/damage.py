"""What may happen to the directory of a stopped node, short of losing it."""

from slotwise.node.storage import layout
from slotwise.node.storage.scan import LogScan
from tests.support.disk import MemoryDisk


def put_back(machine, backup):
    """`backup` is from `disk.contents()`."""
    machine.kill()
    machine.disk = MemoryDisk(backup)


def shorten(machine, share):
    """Keeps that share of the log after the snapshot, to the byte."""
    machine.kill()
    files = machine.disk.contents()
    disk = MemoryDisk(files)
    scan = LogScan(disk, layout.read_manifest(disk))
    list(scan.frames())
    end = scan.manifest.offset + int(share * (scan.end - scan.manifest.offset))
    *_, last = (segment for segment in scan.segments if segment.start <= end)
    files[last.name] = files[last.name][: last.position(end)]
    for name in scan.later_names() + [each.name for each in scan.segments if each.start > end]:
        del files[name]
    put_back(machine, files)
