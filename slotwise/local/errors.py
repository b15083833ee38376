"""The launcher's error."""


class LaunchError(Exception):
    """The cluster could not start. The message is one line that says why."""
