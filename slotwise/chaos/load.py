"""Runs an experiment's clients on a thread of their own, so that a scenario can block."""

import gc
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread

import trio

from slotwise.chaos.clients import Clients


class Load:
    def __init__(self, make_clients: Callable[[trio.Nursery], Clients]) -> None:
        self._started = Future[Clients]()
        self._error: BaseException | None = None
        self._thresholds = young, middle, _ = gc.get_threshold()
        self._thread = Thread(target=self._run, args=[make_clients], daemon=True)
        self._thread.start()
        self.clients = self._started.result()
        # A full collection of the history would pause the clients, and look like an outage.
        gc.set_threshold(young, middle, 1 << 30)

    def call(self, function: Callable[[], object]) -> None:
        """On the clients' thread."""
        self.check()
        trio.from_thread.run_sync(function, trio_token=self._token)

    def check(self) -> None:
        if self._error is not None:
            raise RuntimeError("the experiment's clients failed") from self._error

    def close(self) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._scope.cancel)
        self._thread.join()
        gc.set_threshold(*self._thresholds)

    def _run(self, make_clients: Callable[[trio.Nursery], Clients]) -> None:
        async def serve() -> None:
            async with trio.open_nursery() as tasks:
                self._token, self._scope = trio.lowlevel.current_trio_token(), tasks.cancel_scope
                try:
                    self._started.set_result(make_clients(tasks))
                except Exception as error:
                    self._started.set_exception(error)
                    tasks.cancel_scope.cancel()

        try:
            trio.run(serve)
        except BaseException as error:
            self._error = error
            if not self._started.done():
                self._started.set_exception(error)
