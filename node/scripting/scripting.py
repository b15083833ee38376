"""The scripting service: an engine's script runner and its Lua states, made on first use."""

from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import InfoSections, Service
from slotwise.node.scripting.runner import Runner
from slotwise.node.scripting.runtime import Runtime
from slotwise.node.scripting.settings import MEMORY_LIMIT


class Scripting(Service):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.runner = Runner(engine)
        self.scripts = LazyRuntime(engine, False)
        self.functions = LazyRuntime(engine, True)
        # For each client whose script spans shards, the separate Lua state in which it runs.
        self.by_caller: dict[Client, Scripting] = {}

    def for_caller(self, client: Client) -> "Scripting":
        return self.by_caller.get(client, self) if len(self.by_caller) > 0 else self

    def is_reply_ignored(self) -> bool:
        """During a script's command: whether the script will drop the reply unseen."""
        program = self.runner.program
        assert program is not None
        return (self.functions if program.is_function else self.scripts).get().is_reply_ignored()

    def kill(self, function: bool) -> None:
        runners = (
            [self.runner]
            if self.runner.program
            else [each.runner for each in self.by_caller.values()]
        )
        next((each for each in runners if each.is_overdue()), self.runner).kill(function)

    def tick(self) -> None:
        self.scripts.collect_if_grown()
        self.functions.collect_if_grown()

    def report(self, sections: InfoSections) -> None:
        scripts, functions = self.scripts.memory_used(), self.functions.memory_used()
        memory = sections["memory"]
        memory["used_memory_lua"] = memory["used_memory_vm_eval"] = scripts
        memory["used_memory_vm_functions"] = functions
        memory["used_memory_vm_total"] = scripts + functions


class LazyRuntime:
    def __init__(self, engine: Engine, for_functions: bool) -> None:
        self.existing: Runtime | None = None
        self._for_functions = for_functions
        self._limit = 0
        engine.config.watch(MEMORY_LIMIT, self._set_limit)

    def get(self) -> Runtime:
        if self.existing is None:
            self.existing = Runtime(self._for_functions, self._limit)
        return self.existing

    def limit_memory(self, is_limited: bool) -> None:
        """Replay lifts the limit: a logged library must load even if the limit was lowered
        since."""
        self.get().sandbox.limit_memory(self._limit if is_limited else 2**50)

    def discard(self) -> None:
        if self.existing is not None:
            self.existing.sandbox.close()
            self.existing = None

    def collect_if_grown(self) -> None:
        if self.existing is not None:
            self.existing.sandbox.collect_if_grown()

    def memory_used(self) -> int:
        return 0 if self.existing is None else self.existing.sandbox.memory_used()

    def _set_limit(self, limit: int) -> None:
        self._limit = limit
        if self.existing is not None:
            self.existing.sandbox.limit_memory(limit)
