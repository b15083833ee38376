"""The interface by which a running script calls the server."""

from mypy_extensions import mypyc_attr


@mypyc_attr(allow_interpreted_subclasses=True)
class ScriptSession:
    """Its methods are called on the thread that runs the script."""

    def execute(self, args: list[bytes]) -> bytes:
        """Run a command, and return its reply or error as RESP."""
        raise NotImplementedError

    def use_resp3(self, wanted: bool) -> None:
        """Choose the protocol of `execute`'s replies."""

    def permits(self, args: list[bytes]) -> bool:
        """Whether the caller's user may run the command. Raises CommandError for a bad one."""
        raise NotImplementedError

    def should_stop(self) -> bool:
        """Asked before each command, and about every 0.1 ms of computing."""
        return False
