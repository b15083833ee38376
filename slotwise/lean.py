"""Imports Trio without the libraries that it needs only for TLS and for non-ASCII host names.

They load OpenSSL, which would be an eighth of an empty server's memory.
"""

import importlib
import sys
from types import ModuleType

_PUT_OFF = ("hmac", "idna", "ssl")


class _StandIn(ModuleType):
    def __getattr__(self, attribute: str) -> object:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), attribute)


def import_trio() -> None:
    """Trio keeps the stand-ins, which load their modules when it first uses them. Everyone else
    gets the real ones."""
    stand_ins = {name: _StandIn(name) for name in _PUT_OFF if name not in sys.modules}
    sys.modules.update(stand_ins)
    importlib.import_module("trio")
    for name, stand_in in stand_ins.items():
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]
