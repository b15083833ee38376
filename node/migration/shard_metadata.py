"""The state besides keys that a migration sends to its target."""

from slotwise.node.access.users import Access
from slotwise.node.engine.engine import Engine
from slotwise.node.scripting.cache import ScriptCache
from slotwise.node.scripting.libraries import Libraries
from slotwise.node.storage.frames import decode_effects, encode_effects


class ShardMetadata:
    """A new shard needs the functions, scripts and users that every shard has."""

    def __init__(
        self,
        libraries: Libraries,
        scripts: ScriptCache,
        access: Access,
        is_for_new_shard: bool,
    ) -> None:
        self._engine = libraries.engine
        self._libraries = libraries
        self._scripts = scripts
        self._access = access
        self._is_for_new_shard = is_for_new_shard
        self._functions: list[list[bytes]] | None = None
        self._sent: set[tuple[bytes, ...]] = set()

    def changes(self) -> bytes:
        """For `install`: what has changed since the last call, if anything."""
        # A transaction that has the whole shard may yet undo its changes to functions.
        if not self._is_for_new_shard or self._engine.space.all_locked:
            return b""
        effects = self._changed_programs_and_users()
        return encode_effects([*effects]) if effects else b""

    def _changed_programs_and_users(self) -> list[list[bytes]]:
        effects = []
        if (functions := self._libraries.saved_state()) != self._functions:
            self._functions = functions
            effects = [[b"FUNCTION", b"FLUSH"], *functions]
        others = [*self._scripts.saved_state(), *self._access.saved_state()]
        effects += [effect for effect in others if tuple(effect) not in self._sent]
        self._sent = set(map(tuple, others))
        return effects


def install(engine: Engine, changes: bytes) -> None:
    """Raises CommandError."""
    for effect in decode_effects(changes):
        assert isinstance(effect, list)
        engine.apply([effect])
        engine.space.effect_buffer.add(0, effect)
