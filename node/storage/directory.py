"""Changes the set of files that make up the data set.

A crash at any step loses nothing: new files count only once the manifest names them, and old ones
are deleted only after that.
"""

import contextlib
from functools import partial

from librt.random import Random

from slotwise.node.storage import layout
from slotwise.node.storage.layout import Manifest
from slotwise.node.storage.reserve import Reserve
from slotwise.node.storage.segments import Sizes, create_segment, new_marker
from slotwise.node.system.disk import Disk, Worker
from slotwise.node.system.scheduler import Steps

_COPY_SIZE = 2**20


class Directory:
    def __init__(
        self, disk: Disk, sync_worker: Worker, io_worker: Worker, sizes: Sizes, random: Random
    ) -> None:
        """`sync_worker` syncs the log, and `io_worker` does all other blocking I/O."""
        self.disk = disk
        self.sync_worker = sync_worker
        self.io_worker = io_worker
        self.sizes = sizes
        self.random = random
        self.reserve = Reserve(disk, io_worker, sizes.smallest_segment)
        self.manifest = Manifest()
        # After a failed `publish`, the disk may hold that manifest instead.
        self._is_in_doubt = False

    def begin_generation(self, offset: int, term: int) -> Steps[Manifest]:
        """Create an empty log that starts at `offset`. The current one counts until `publish`."""
        disk = self.disk
        self.manifest = layout.read_manifest(disk)
        if layout.MANIFEST not in disk.names():
            yield from self.publish(self.manifest)
        yield from self.tidy()
        manifest = Manifest(generation=self.manifest.generation + 1, offset=offset, term=term)
        size, marker = self.sizes.first_segment, new_marker(self.random)
        yield partial(create_segment, disk, manifest.generation, offset, size, marker)
        return manifest

    def publish(self, manifest: Manifest) -> Steps[None]:
        self._is_in_doubt = True
        yield partial(layout.write_manifest, self.disk, manifest)
        self.manifest, self._is_in_doubt = manifest, False

    def tidy(self, in_use: frozenset[str] = frozenset()) -> Steps[None]:
        if self._is_in_doubt:
            yield from self.publish(self.manifest)
        yield partial(layout.remove_leftovers, self.disk, self.manifest, in_use)

    def remove_temporary_files(self) -> None:
        """Remove the temporary files of an earlier run. Blocks."""
        self.disk.remove(layout.SPARE)
        self.disk.remove(layout.INCOMING)


def copy_file(disk: Disk, source: str, target: str) -> None:
    """Durably. Blocks."""
    with (
        contextlib.closing(disk.open(source)) as old,
        contextlib.closing(disk.create(target)) as new,
    ):
        for position in range(0, old.size(), _COPY_SIZE):
            new.write(position, old.read(position, _COPY_SIZE))
        new.sync()
    disk.sync_names()
