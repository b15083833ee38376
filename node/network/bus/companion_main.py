"""The companion process: `companion_main.py CONTROL_FD STATUS_FD INTERVAL`. See `companion.py`.

Every node runs one, so it imports nothing of the project's. Even `socket` would double its start.
"""

import _socket
import os
import select
import sys

# The node checks in once an interval. It counts as late after this many.
_LATE_INTERVALS = 1.5
_MESSAGE_SIZE = 64


class EngineThread:
    """Reads the thread's `status` file in /proc."""

    def __init__(self, status: int) -> None:
        self._status = status
        self._switches: list[bytes] | None = None

    def forget(self) -> None:
        self._switches = None

    def is_working(self) -> bool:
        """Whether it is runnable, or has run since the last look and is not stopped."""
        try:
            lines = os.pread(self._status, 2**20, 0).splitlines()
        except OSError:
            return False
        state = next(line for line in lines if line.startswith(b"State:")).split()[1]
        switches = [line for line in lines if b"ctxt_switches:" in line]
        before, self._switches = self._switches, switches
        return state == b"R" or (state in (b"S", b"D") and before not in (None, switches))


class Links:
    def __init__(self, poll: select.poll) -> None:
        self._poll = poll
        # By the pipe that holds its vouches: a link's socket, and the size of one vouch.
        self._links: dict[int, tuple[_socket.socket, int]] = {}

    def add(self, size: int, descriptor: int, pipe: int) -> None:
        self._links[pipe] = _socket.socket(fileno=descriptor), size
        # The only event is then that the node has closed its end.
        self._poll.register(pipe, 0)

    def remove(self, pipe: int) -> None:
        self._poll.unregister(pipe)
        self._links.pop(pipe)[0].close()
        os.close(pipe)

    def vouch(self) -> None:
        for pipe, (sock, size) in self._links.items():
            try:
                vouch = os.read(pipe, size)
            except BlockingIOError:
                continue  # The node has been silent for too long.
            try:
                if sock.send(vouch) == len(vouch):
                    continue
            except OSError:
                pass
            _break(sock)


def _break(sock: _socket.socket) -> None:
    """Part of the stream is lost. The node will see the end, and dial again."""
    try:
        sock.shutdown(_socket.SHUT_RDWR)
    except OSError:
        pass


def serve(control: _socket.socket, engine: EngineThread, interval: float) -> None:
    """Returns when the node has ended."""
    poll = select.poll()
    poll.register(control, select.POLLIN)
    links = Links(poll)
    timeout = _LATE_INTERVALS * interval
    while True:
        events = poll.poll(timeout * 1000)
        if events:
            # Only the engine's thread causes events, so each is a check-in.
            timeout = _LATE_INTERVALS * interval
            engine.forget()
        elif engine.is_working():
            timeout = interval
            links.vouch()
        else:
            timeout = interval / 4
        for descriptor, _ in events:
            if descriptor != control.fileno():
                links.remove(descriptor)
                continue
            message, attached, _, _ = control.recvmsg(_MESSAGE_SIZE, _MESSAGE_SIZE)
            if not message:
                return
            for _, _, descriptors in attached:
                links.add(int(message), *memoryview(descriptors).cast("i"))


if __name__ == "__main__":
    control_fd, status_fd, seconds = sys.argv[1:]
    serve(_socket.socket(fileno=int(control_fd)), EngineThread(int(status_fd)), float(seconds))
