"""The launcher's errors."""


class LaunchError(Exception):
    """The cluster could not start. The message is one line that says why."""


class Unsupported(ValueError):
    """This cluster cannot do that."""
