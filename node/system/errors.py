"""Errors that stop a process."""

import errno

OUT_OF_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)


class StartError(Exception):
    """Stops the process. The message is one line for the operator."""
