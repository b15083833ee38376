"""An engine with real storage code on a disk in memory."""

from slotwise.node.storage.segments import Sizes
from slotwise.node.storage.storage import Files
from slotwise.node.wire.reply import encode_request
from tests.support.disk import ManualWorker, MemoryDisk
from tests.support.local import LocalNode, words

SMALL = Sizes(
    first_segment=1024,
    smallest_segment=2048,
    largest_segment=16384,
    large_sync=1024,
    early_sync=16384,
    backlog=65536,
    retention=32768,
)


class StoredNode(LocalNode):
    """Its workers run only in `work`, so `session(...)` cannot get a reply that needs them."""

    def __init__(self, disk=None, clock=None, sizes=SMALL, **settings):
        self.disk = MemoryDisk() if disk is None else disk
        self.sync_worker, self.io_worker = ManualWorker(), ManualWorker()
        super().__init__(
            clock, Files(self.disk, self.sync_worker, self.io_worker, sizes), **settings
        )
        self.storage = self.services.storage
        self.writer = self.storage.writer
        self._session = self.connect()

    def work(self):
        """Until nothing is left to do without time passing."""
        self.settle()
        while self.sync_worker.step() | self.io_worker.step():
            self.settle()
        return self

    def wait(self, seconds):
        for _ in range(round(seconds * 8)):
            self.advance(1 / 8)
            self.work()

    def send(self, *parts):
        """From a new client, which is returned. The workers do not run."""
        session = self.connect()
        session.write(encode_request(words(*parts)))
        return session

    def __call__(self, *parts):
        self._session.write(encode_request(words(*parts)))
        self.work()
        return self._session.read()

    def info(self):
        lines = self("INFO persistence").decode().splitlines()
        return dict(line.split(":") for line in lines if ":" in line)

    def restart(self, **settings):
        self.disk.kill()
        return StoredNode(self.disk, self.clock, **settings).work()
