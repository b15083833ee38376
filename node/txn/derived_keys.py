"""Predicts the keys that a script makes by appending to those that it declares.

Libraries often do so, as in `KEYS[1] .. ':lock'`. A predicted key is locked and copied with the
declared ones, which spares the script a round trip. A wrong prediction only locks a key in vain:
if the transaction fails, the script tries again without it.
"""

from typing import Final

_MOST_SCRIPTS: Final = 500
_MOST_DECLARED: Final = 64
_MOST_SUFFIXES: Final = 8
_LONGEST_SUFFIX: Final = 64

# A declared key's place, and what is appended to it.
_Suffix = tuple[int, bytes]


class _Suffixes:
    def __init__(self) -> None:
        # Those that two runs have used. One that holds an id or a time is unlikely to come again.
        self.repeated: list[_Suffix] = []
        self.recent: list[_Suffix] = []


class DerivedKeys:
    """A script is known by the hash of its source, digest or name."""

    def __init__(self) -> None:
        self._by_script: dict[int, _Suffixes] = {}

    def predict(self, script: bytes, declared: list[bytes]) -> list[bytes]:
        known = self._by_script.get(hash(script))
        if known is None:
            return []
        return [declared[at] + suffix for at, suffix in known.repeated if at < len(declared)]

    def learn(self, script: bytes, declared: list[bytes], found: list[bytes]) -> None:
        """From the keys that a run has used, and that were neither declared nor predicted."""
        if len(declared) > _MOST_DECLARED:
            return
        for key in found[:_MOST_SUFFIXES]:
            suffix = _suffix_of(key, declared)
            if suffix is not None:
                self._add(hash(script), suffix)

    def _add(self, script: int, suffix: _Suffix) -> None:
        known = self._by_script.get(script)
        if known is None:
            if len(self._by_script) == _MOST_SCRIPTS:
                del self._by_script[next(iter(self._by_script))]
            known = self._by_script[script] = _Suffixes()
        if suffix not in known.recent:
            known.recent = [suffix, *known.recent[: _MOST_SUFFIXES - 1]]
        elif suffix not in known.repeated:
            known.repeated = [suffix, *known.repeated[: _MOST_SUFFIXES - 1]]


def _suffix_of(key: bytes, declared: list[bytes]) -> _Suffix | None:
    """By the longest declared key that it starts with."""
    best: _Suffix | None = None
    for at, stem in enumerate(declared):
        size = len(key) - len(stem)
        is_shorter = size <= _LONGEST_SUFFIX if best is None else size < len(best[1])
        if is_shorter and key.startswith(stem):
            best = at, key[len(stem) :]
    return best if best is not None and len(best[1]) > 0 else None
