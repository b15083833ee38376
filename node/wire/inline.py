"""Splits a line into words with Redis's quoting, for inline commands and redis.conf."""

import re
from typing import Final

_WORD: Final = re.compile(
    rb"""\s*+ ([^ \t\r\n"']*+)
         (?: "((?:\\.|[^"\\])*+)"(?=\s|\Z) | '((?:\\'|[^'])*+)'(?=\s|\Z) | (?=\s|\Z) )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE: Final = re.compile(rb"\\(?:x([0-9a-fA-F]{2})|(.))", re.DOTALL)
_CONTROLS: Final = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"a": b"\a"}
_NEEDS_ESCAPE: Final = re.compile(rb"[^ !#-\[\]-~]")
_ESCAPED: Final = {raw: b"\\" + name for name, raw in _CONTROLS.items()} | {
    b'"': b'\\"',
    b"\\": b"\\\\",
}


def split_words(line: bytes) -> list[bytes] | None:
    """The words of `line`, or None if its quotes do not balance."""
    words: list[bytes] = []
    position = 0
    end = len(line.rstrip())
    while position < end:
        match = _WORD.match(line, position)
        if match is None:
            return None
        word = match.group(1)
        if match.group(2) is not None:
            word += _ESCAPE.sub(_unescape, match.group(2))
        elif match.group(3) is not None:
            word += match.group(3).replace(b"\\'", b"'")
        words.append(word)
        position = match.end()
    return words


def quote(word: bytes) -> bytes:
    """`word` in double quotes and printable ASCII, as `split_words` reads it back."""
    return b'"' + _NEEDS_ESCAPE.sub(_escape, word) + b'"'


def _unescape(match: re.Match[bytes]) -> bytes:
    if match.group(1) is not None:
        return bytes([int(match.group(1), 16)])
    return _CONTROLS.get(match.group(2), match.group(2))


def _escape(match: re.Match[bytes]) -> bytes:
    raw = match.group()
    return _ESCAPED.get(raw) or b"\\x" + raw.hex().encode()
