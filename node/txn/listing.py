"""The keys that SCAN or KEYS last gave a script, which it is likely to use next."""

from typing import Final

from slotwise.node.wire.responses import decode

# A script that uses one of them gets copies of this many from there on.
_READ_AHEAD: Final = 256


class Listing:
    """The reply is taken apart only if a key is asked for."""

    def __init__(self) -> None:
        self._reply = b""
        self._keys: list[bytes] = []
        self._places: dict[bytes, int] = {}
        self._untaken: set[bytes] = set()

    def replace(self, reply: bytes) -> None:
        self._reply = reply

    def following(self, key: bytes) -> list[bytes]:
        self._read()
        place = self._places.get(key, -1)
        return self._keys[place : place + _READ_AHEAD] if place >= 0 else []

    def take(self, keys: list[bytes]) -> bool:
        """Whether all of them were listed, and not taken before."""
        self._read()
        before = len(self._untaken)
        self._untaken.difference_update(keys)
        return before - len(self._untaken) == len(keys)

    def _read(self) -> None:
        if len(self._reply) == 0:
            return
        found, self._reply = decode(self._reply), b""
        if isinstance(found, list):
            self._keys = found[1] if len(found) == 2 and isinstance(found[1], list) else found
            self._places = {key: place for place, key in enumerate(self._keys)}
            self._untaken = set(self._keys)
