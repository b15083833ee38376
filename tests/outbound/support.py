import os
import subprocess
import time

from tests.inbound.support import Following
from tests.support.processes import SLOTWISE


class Exporting(Following):
    """`slotwise export --follow` as a process."""

    def __init__(self, folder, source, target, *options):
        self.log = folder / f"export-{time.monotonic_ns()}.log"
        command = [*SLOTWISE, "export", target, "--follow", "--address", source, *options]
        environment = os.environ | {"TMPDIR": str(folder)}
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
