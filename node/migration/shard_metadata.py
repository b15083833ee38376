"""What the target needs besides keys."""

from slotwise.node.access.users import Access
from slotwise.node.engine.engine import Engine
from slotwise.node.scripting.cache import ScriptCache
from slotwise.node.scripting.libraries import Libraries
from slotwise.node.storage.frames import decode_effects, encode_effects
from slotwise.node.store.effects import Effect
from slotwise.node.txn.records import TxnRecords, keeps_reply


class ShardMetadata:
    """The replies kept for CLIENT ONCE, since a request that is sent again follows its slot. A new
    shard also lacks the functions, scripts and users of which every shard has a copy."""

    def __init__(
        self,
        records: TxnRecords,
        libraries: Libraries,
        scripts: ScriptCache,
        access: Access,
        is_for_new_shard: bool,
    ) -> None:
        self._engine = records.engine
        self._libraries = libraries
        self._scripts = scripts
        self._access = access
        self._is_for_new_shard = is_for_new_shard
        self._replies = records.kept_replies()
        self._functions: list[list[bytes]] | None = None
        self._told: set[tuple[bytes, ...]] = set()

    def note(self, effects: list[Effect]) -> None:
        """A batch that is being logged."""
        self._replies += [each for each in effects if isinstance(each, list) and keeps_reply(each)]

    def news(self) -> bytes:
        """For `install`: what has changed since the last call, if anything."""
        effects, self._replies = self._replies, []
        # A transaction that has the whole shard may yet undo its changes to functions.
        if self._is_for_new_shard and not self._engine.space.all_locked:
            effects += self._changed_programs_and_users()
        return encode_effects([*effects]) if effects else b""

    def _changed_programs_and_users(self) -> list[list[bytes]]:
        effects = []
        if (functions := self._libraries.saved_state()) != self._functions:
            self._functions = functions
            effects = [[b"FUNCTION", b"FLUSH"], *functions]
        others = [*self._scripts.saved_state(), *self._access.saved_state()]
        effects += [effect for effect in others if tuple(effect) not in self._told]
        self._told = set(map(tuple, others))
        return effects


def install(engine: Engine, news: bytes) -> None:
    """Raises CommandError."""
    for effect in decode_effects(news):
        assert isinstance(effect, list)
        engine.apply([effect])
        engine.space.effect_buffer.add(0, effect)
