"""Parses the `#!` line of a script or a library."""

import re

from slotwise.node.scripting.program import FLAG_NAMES, UNDECLARED
from slotwise.node.wire.errors import CommandError, text
from slotwise.node.wire.inline import split_words

BAD_NAME = (
    "Library names can only contain letters, numbers, or underscores(_) "
    "and must be at least one character long"
)


def script_flags(source: bytes) -> int:
    if not source.startswith(b"#!"):
        return UNDECLARED
    engine, *options = _words(source, "Invalid script shebang", "Invalid engine in script shebang")
    if engine != b"#!lua":
        raise CommandError(f"ERR Unexpected engine in script shebang: {text(engine)}")
    flags = 0
    for option in options:
        if not option.startswith(b"flags="):
            raise CommandError(f"ERR Unknown lua shebang option: {text(option)}")
        names = option.removeprefix(b"flags=")
        for name in names.split(b",") if names else ():
            if name not in FLAG_NAMES:
                raise CommandError(f"ERR Unexpected flag in script shebang: {text(name)}")
            flags |= FLAG_NAMES[name]
    return flags


def library_name(source: bytes) -> bytes:
    if not source.startswith(b"#!"):
        raise CommandError("ERR Missing library metadata")
    engine, *options = _words(source, "Invalid library metadata", "Invalid library metadata")
    name = None
    for option in options:
        if option[:5].lower() != b"name=":
            raise CommandError(f"ERR Invalid metadata value given: {text(option)}")
        if name is not None:
            raise CommandError("ERR Invalid metadata value, name argument was given multiple times")
        name = option[5:]
    if name is None:
        raise CommandError("ERR Library name was not given")
    if not re.fullmatch(rb"\w+", name):
        raise CommandError(f"ERR {BAD_NAME}")
    if engine.lower() != b"#!lua":
        raise CommandError(f"ERR Engine '{text(engine[2:])}' not found")
    return name


def code_of(source: bytes) -> bytes:
    """The Lua in `source`, with its line numbers unchanged."""
    return source[source.index(b"\n") :] if source.startswith(b"#!") else source


def _words(source: bytes, if_unended: str, if_unbalanced: str) -> list[bytes]:
    end = source.find(b"\n")
    if end < 0:
        raise CommandError(f"ERR {if_unended}")
    words = split_words(source[:end])
    if not words:
        raise CommandError(f"ERR {if_unbalanced}")
    return words
