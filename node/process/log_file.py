"""Where a process logs, and how much."""

import logging
import os
import sys
from logging.handlers import WatchedFileHandler

from slotwise.node.config.general import DIR, LOGFILE, LOGLEVEL
from slotwise.node.config.settings import Config
from slotwise.node.system.errors import StartError

_LEVELS = {
    "debug": logging.DEBUG,
    "verbose": logging.DEBUG,
    "notice": logging.INFO,
    "warning": logging.WARNING,
    "nothing": logging.CRITICAL + 1,
}


class _RotatedFile(WatchedFileHandler):
    """Opens the file anew after a rotation. While it cannot, it goes on with the old one."""

    def reopenIfNeeded(self) -> None:
        try:
            if not os.access(self.baseFilename, os.W_OK):
                self._open().close()
            super().reopenIfNeeded()
        except OSError:
            pass

    def emit(self, record: logging.LogRecord) -> None:
        try:
            super().emit(record)
        except OSError:
            # The library would raise this into whatever code is logging.
            self.handleError(record)


def start_logging(config: Config) -> None:
    """Raises StartError."""
    try:
        path = config[LOGFILE]
        handler: logging.Handler = logging.StreamHandler(sys.stdout)
        if path:
            config[DIR].mkdir(parents=True, exist_ok=True)
            handler = _RotatedFile(config[DIR] / path)
    except OSError as error:
        raise StartError(f"cannot log to {error.filename}: {error.strerror}") from None
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    config.watch(LOGLEVEL, lambda level: logging.getLogger().setLevel(_LEVELS[level]))
    for note in config.notes:
        logging.warning(note)
