"""The script cache. Its changes are logged, so EVALSHA works after a restart or failover."""

from typing import Final

from mypy_extensions import i64

from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import InfoSections, Service
from slotwise.node.scripting.program import Program
from slotwise.node.scripting.sandbox import sha1_name
from slotwise.node.scripting.scripting import Scripting
from slotwise.node.scripting.shebang import script_flags

# Scripts cached by EVAL, not SCRIPT LOAD, are evicted by LRU beyond this many.
MOST_EVICTABLE: Final = 500
# In the log, SCRIPT LOAD of such a script ends with this word, and then the name of any script that
# it evicted. Uses are not logged, so a replica could not choose the same one.
EVICTABLE: Final = b"EVICTABLE"


class ScriptCache(Service):
    def __init__(self, engine: Engine, scripting: Scripting) -> None:
        super().__init__(engine)
        self.by_name: dict[bytes, Program] = {}
        self.by_source: dict[bytes, Program] = {}
        self._scripting = scripting
        self._evictable: dict[bytes, Program] = {}
        self._uses: i64 = 0
        self._evictions = 0

    def named(self, name: bytes) -> Program | None:
        script = self.by_name.get(name)
        return self.by_name.get(name.lower()) if script is None and len(name) == 40 else script

    def run(
        self, script: Program, client: Client, args: list[bytes], key_count: int, read_only: bool
    ) -> None:
        self._uses += 1
        script.last_use = self._uses
        scripting = self._scripting.for_caller(client)
        scripting.runner.run(scripting.scripts.get(), script, client, args, key_count, read_only)

    def load(self, client: Client, source: bytes) -> Program:
        """Keep the script until SCRIPT FLUSH."""
        script = self.by_source.get(source)
        if script is None:
            script = self._add(source)
        if self._evictable.pop(script.name, None) is not None or not script.is_logged:
            script.is_logged = self._log(client, [b"SCRIPT", b"LOAD", source])
        return script

    def load_evictable(self, client: Client, source: bytes, displaced: list[bytes]) -> Program:
        script = self.by_source.get(source)
        if script is None:
            script = self._add(source)
            self._evictable[script.name] = script
        for name in displaced:
            self._evict(name)
        effect = [b"SCRIPT", b"LOAD", source, EVICTABLE]
        if len(self._evictable) > MOST_EVICTABLE:
            effect.append(self._least_recently_used().name)
            self._evict(effect[-1])
        script.is_logged = self._log(client, effect)
        return script

    def flush(self, client: Client) -> None:
        self.clear_state()
        self._log(client, [b"SCRIPT", b"FLUSH"])

    def saved_state(self) -> list[list[bytes]]:
        return [
            [b"SCRIPT", b"LOAD", script.source] + ([EVICTABLE] if name in self._evictable else [])
            for name, script in self.by_name.items()
        ]

    def clear_state(self) -> None:
        self.by_name, self.by_source, self._evictable = {}, {}, {}
        self._scripting.scripts.discard()

    def report(self, sections: InfoSections) -> None:
        sections["memory"]["number_of_cached_scripts"] = len(self.by_name)
        sections["memory"]["used_memory_scripts_eval"] = sum(map(len, self.by_source))
        sections["stats"]["evicted_scripts"] = self._evictions

    def reset_stats(self) -> None:
        self._evictions = 0

    def _add(self, source: bytes) -> Program:
        script = Program(sha1_name(source), source, script_flags(source), False)
        # What the log holds has compiled before, and may never be run here.
        if not self.engine.space.replaying:
            self._scripting.scripts.get().load_script(script)
        self._uses += 1
        script.last_use = self._uses
        self.by_name[script.name] = self.by_source[source] = script
        return script

    def _least_recently_used(self) -> Program:
        oldest: Program | None = None
        for script in self._evictable.values():
            if oldest is None or script.last_use < oldest.last_use:
                oldest = script
        assert oldest is not None
        return oldest

    def _evict(self, name: bytes) -> None:
        script = self._evictable.pop(name, None)
        if script is not None:
            del self.by_name[name], self.by_source[script.source]
            self._evictions += 1
            runtime = self._scripting.scripts.existing
            if runtime is not None:
                runtime.forget(script.source)

    def _log(self, client: Client, effect: list[bytes]) -> bool:
        """Whether the log now has the effect. A replica or a paused primary may add nothing."""
        space = self.engine.space
        if space.removes_expired:
            client.saw_data = True
            client.log(effect)
        return space.removes_expired or space.replaying
