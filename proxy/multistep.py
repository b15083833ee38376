"""Commands that take several steps, written as generators.

Each generator yields the requests to send, receives their replies, and returns the client's
reply. Its client is parked meanwhile.
"""

import logging
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from slotwise.cluster.map import ClusterMap, Shard
from slotwise.cluster.moves import is_vacant
from slotwise.node.commands import table
from slotwise.node.engine.client import WHOLE
from slotwise.node.wire.errors import CommandError
from slotwise.node.wire.responses import decode
from slotwise.proxy.dispatch import ProxyEngine
from slotwise.proxy.pool import shard_place
from slotwise.proxy.request import ANY_SHARD, NAMED_PLACE, UNORDERED, Request
from slotwise.proxy.session import Session, UntilReplied

log = logging.getLogger(__name__)

T = TypeVar("T")
Steps = Generator[list[Request], list[bytes], T]
MultistepHandler = Callable[[Session, list[bytes]], Steps[bytes]]

OK = b"+OK\r\n"
# By the command's full name.
MULTISTEP_HANDLERS: dict[str, MultistepHandler] = {}


def multistep(*names: str) -> Callable[[MultistepHandler], MultistepHandler]:
    def register(handler: MultistepHandler) -> MultistepHandler:
        MULTISTEP_HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


class Refused(Exception):
    """An error reply that becomes the client's. It is already counted in the error stats."""

    def __init__(self, reply: bytes) -> None:
        self.reply = reply


class MultistepCommand(UntilReplied):
    """A generator that yields an empty list is suspended until `proceed` is called."""

    def __init__(self, steps: Steps[bytes], is_shown: bool) -> None:
        super().__init__()
        self.is_shown = is_shown
        self._steps = steps
        self.asked: list[Request] | None = None
        self._is_running = False

    def start(self, session: Session) -> None:
        session.engine.park(session, self)
        self.proceed(session)

    def proceed(self, session: Session) -> None:
        try:
            self.asked = self._step()
        except StopIteration as end:
            self._finish(session, end.value)
        except (CommandError, Refused) as error:
            self._finish(session, error_reply(session, error))
        except Exception:
            log.exception("Closing client %s after an internal error", session.outlet.peer)
            session.kill()
        else:
            for request in self.asked:
                request.is_shown, request.form = False, max(request.form, UNORDERED)
                session.pipeline().add(request, 0)

    def release(self, client: object) -> None:
        """Only the node knows whether it has just popped an item, so this awaits its answer."""
        for request in self.asked or ():
            if request.renew is not None:
                cast(Session, client).pipeline().withdraw(request)

    def forget(self, client: object) -> None:
        """If the client has left, no node may go on waiting, or pop an item, for it."""
        if not self._is_running:
            self._steps.close()
        for request in self.asked or ():
            if request.reply is None:
                cast(Session, client).pipeline().withdraw(request)

    def _step(self) -> list[Request]:
        self._is_running = True
        try:
            if self.asked is None:
                return next(self._steps)
            return self._steps.send([request.reply or b"" for request in self.asked])
        finally:
            self._is_running = False

    def _finish(self, session: Session, reply: bytes) -> None:
        if self.is_shown:
            session.show(reply)
        session.send_deferred_pushes()
        if session.closes_after_command:
            session.discard_input()
        session.engine.resume(session)


def current_command(session: Session) -> MultistepCommand:
    return cast(MultistepCommand, session.wait)


def engine_of(session: Session) -> ProxyEngine:
    return cast(ProxyEngine, session.engine)


def current_map(session: Session) -> ClusterMap:
    # A client is served only once a node has checked its login, which needs a map.
    assert session.pool.map is not None
    return session.pool.map


def rendered(session: Session, value: object) -> bytes:
    message = session.new_message()
    message.value(value)
    return message.take()


def verbatim(session: Session, content: bytes) -> bytes:
    message = session.new_message()
    message.verbatim(content)
    return message.take()


def error_reply(session: Session, error: CommandError | Refused) -> bytes:
    if isinstance(error, Refused):
        return error.reply
    session.engine.dispatcher.stats.count_error(error.message)
    message = session.new_message()
    message.error(error.message)
    return message.take()


def as_map(reply: bytes) -> dict[bytes, Any]:
    value = cast(Any, decode(reply))
    return value if isinstance(value, dict) else dict(zip(value[::2], value[1::2], strict=True))


def checked(reply: bytes) -> bytes:
    """The reply, unless it is an error, which then becomes the client's."""
    if reply.startswith(b"-"):
        raise Refused(reply)
    return reply


def here(session: Session, args: list[bytes]) -> bytes:
    session.version += 1
    return engine_of(session).proxy_dispatcher.run_here(session, table.lookup(args), args)


def ask(request: Request) -> Steps[bytes]:
    (reply,) = yield [request]
    return reply


def cluster_request(session: Session, args: list[bytes], writes: bool = True) -> Request:
    """A request that any shard carries out for the whole cluster."""
    request = session.request(args, ANY_SHARD)
    request.reach, request.writes = WHOLE, writes
    return request


def request_to(session: Session, place: str, args: list[bytes]) -> Request:
    request = session.request(args, NAMED_PLACE)
    request.place = place
    return request


def primaries(session: Session) -> list[str]:
    return [shard_place(shard.id) for shard in shards_in_use(current_map(session))]


def shards_in_use(cluster: ClusterMap) -> list[Shard]:
    """A shard that has no slots and is receiving none may soon be removed."""
    in_use = [shard for shard in cluster.shards if not is_vacant(cluster, shard)]
    return in_use or list(cluster.shards)


def check_permission(session: Session, args: list[bytes]) -> Steps[None]:
    """For a command that no node will see."""
    request = session.request([b"PROXY", b"CHECK", *args], ANY_SHARD)
    request.needs_leader = False
    checked((yield from ask(request)))


def permitted_here(session: Session, args: list[bytes]) -> Steps[bytes]:
    yield from check_permission(session, args)
    return here(session, args)
