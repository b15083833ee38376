"""The function libraries of an engine."""

from collections.abc import Iterable
from dataclasses import dataclass

from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import InfoSections, Service
from slotwise.node.scripting.program import Program
from slotwise.node.scripting.scripting import Scripting
from slotwise.node.scripting.session import ScriptSession
from slotwise.node.scripting.shebang import library_name
from slotwise.node.wire.errors import CommandError, text

_LOAD_SECONDS = 0.5


@dataclass(frozen=True)
class Library:
    name: bytes
    source: bytes
    functions: list[Program]


class Libraries(Service):
    def __init__(self, engine: Engine, scripting: Scripting) -> None:
        super().__init__(engine)
        self.by_name: dict[bytes, Library] = {}
        # By their names in lower case, as FCALL ignores case.
        self.functions: dict[bytes, Program] = {}
        self._runtime = scripting.functions

    def load(self, source: bytes, replace: bool) -> bytes:
        """Returns the library's name. Its cost does not grow with the number of libraries."""
        name = library_name(source)
        if not replace:
            _refuse_known(name, self.by_name)
        old = self.by_name.get(name)
        try:
            library = self._build(name, source)
            added = _by_function_name([library])
            replaced = _by_function_name([old] if old else [])
            for key, function in added.items():
                if key in self.functions and key not in replaced:
                    raise _duplicate(function)
            for key in replaced:
                del self.functions[key]
            self.functions |= added
            self.by_name[name] = library
        finally:
            kept = self.by_name.get(name)
            for unused in {source, old.source if old else source} - {kept.source if kept else None}:
                self._runtime.get().forget(unused)
        return name

    def restore(self, sources: list[bytes], kept: dict[bytes, Library], replace: bool) -> None:
        """End up with the libraries in `sources` and those in `kept`, or change nothing."""
        try:
            added: dict[bytes, Library] = {}
            for source in sources:
                name = library_name(source)
                _refuse_known(name, added)
                added[name] = self._build(name, source)
                if name in kept and not replace:
                    raise CommandError(f"ERR Library {text(name)} already exists")
            self._install(kept | added)
        finally:
            self._release_unused()

    def delete(self, name: bytes) -> None:
        if name not in self.by_name:
            raise CommandError("ERR Library not found")
        self._install({other: kept for other, kept in self.by_name.items() if other != name})
        self._release_unused()

    def saved_state(self) -> list[list[bytes]]:
        return [[b"FUNCTION", b"LOAD", b"REPLACE", one.source] for one in self.by_name.values()]

    def clear_state(self) -> None:
        self._install({})
        self._runtime.discard()

    def report(self, sections: InfoSections) -> None:
        memory = sections["memory"]
        memory["number_of_functions"] = len(self.functions)
        memory["number_of_libraries"] = len(self.by_name)
        memory["used_memory_functions"] = sum(len(one.source) for one in self.by_name.values())

    def _build(self, name: bytes, source: bytes) -> Library:
        self._runtime.limit_memory(not self.engine.space.replaying)
        try:
            functions = self._runtime.get().load_library(source, _Loading(self.engine))
        finally:
            self._runtime.limit_memory(True)
        if not functions:
            raise CommandError("ERR No functions registered")
        return Library(name, source, functions)

    def _install(self, libraries: dict[bytes, Library]) -> None:
        self.by_name, self.functions = libraries, _by_function_name(libraries.values())

    def _release_unused(self) -> None:
        if (runtime := self._runtime.existing) is not None:
            used = {library.source for library in self.by_name.values()}
            for source in set(runtime.sources()) - used:
                runtime.forget(source)


class _Loading(ScriptSession):
    """Times out a library's top-level code, except on replay, which must not fail."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._deadline = engine.clock.steady() + _LOAD_SECONDS

    def should_stop(self) -> bool:
        return self._engine.clock.steady() > self._deadline and not self._engine.space.replaying


def _by_function_name(libraries: Iterable[Library]) -> dict[bytes, Program]:
    functions: dict[bytes, Program] = {}
    for library in libraries:
        for function in library.functions:
            if functions.setdefault(function.name.lower(), function) is not function:
                raise _duplicate(function)
    return functions


def _duplicate(function: Program) -> CommandError:
    return CommandError(f"ERR Function {text(function.name)} already exists")


def _refuse_known(name: bytes, libraries: dict[bytes, Library]) -> None:
    if name in libraries:
        raise CommandError(f"ERR Library '{text(name)}' already exists")
