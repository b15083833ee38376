"""The loop sleeps outside Trio's scheduler, yet every other task gets its turn."""

import socket

import trio

from slotwise.node.wire.reactor import Reactor


async def test_tasks_that_wait_for_anything_are_woken(nursery):
    nursery.start_soon(Reactor().run)
    near, far = socket.socketpair()
    with near, far:
        for _ in range(20):
            await trio.lowlevel.checkpoint()
            await trio.sleep(0.001)
        assert await trio.to_thread.run_sync(far.send, b"x") == 1
        await trio.lowlevel.wait_readable(near)
        assert near.recv(1) == b"x"


async def test_a_task_that_was_runnable_before_the_loop_began_is_not_forgotten():
    async def yield_often(times):
        for _ in range(times):
            await trio.lowlevel.checkpoint()
        tasks.cancel_scope.cancel()

    # Trio runs each batch of tasks forwards or backwards at random.
    for attempt in range(60):
        async with trio.open_nursery() as tasks:
            tasks.start_soon(Reactor().run)
            tasks.start_soon(yield_often, attempt % 3)
        assert tasks.cancel_scope.cancelled_caught


async def test_a_task_that_a_turn_starts_runs_before_the_next_sleep(nursery):
    reactor, turns, started = Reactor(), [], trio.Event()

    async def note_start():
        turns.append("started")
        started.set()

    def finish_turn():
        turns.append("turn")
        if len(turns) == 5:
            nursery.start_soon(note_start)
        return 0.003

    reactor.before_sleep.append(finish_turn)
    nursery.start_soon(reactor.run)
    await started.wait()
    assert turns == ["turn"] * 5 + ["started"]


async def test_it_ends_even_if_it_is_cancelled_while_it_runs():
    reactor = Reactor()
    with trio.CancelScope() as scope:
        reactor.before_sleep.append(lambda: scope.cancel() or 60.0)
        await reactor.run()
    assert scope.cancelled_caught
