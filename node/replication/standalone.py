"""`min-replicas-to-write` on a standalone node, which has no replicas."""

from slotwise.node.engine.engine import Engine
from slotwise.node.replication.settings import MIN_REPLICAS, TOO_FEW_REPLICAS
from slotwise.node.storage.barrier import Barrier, writes
from slotwise.node.wire.errors import CommandError


def refuse_writes_that_need_replicas(engine: Engine) -> None:
    barrier = Barrier(engine, writes)
    engine.config.watch(
        MIN_REPLICAS,
        lambda count: barrier.refuse(CommandError(TOO_FEW_REPLICAS)) if count else barrier.lift(),
    )
