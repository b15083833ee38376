"""Keeps passwords out of SLOWLOG and MONITOR."""

from slotwise.node.commands.table import Command
from slotwise.node.config.settings import find_setting
from slotwise.node.wire.errors import text

_MASK = b"(redacted)"
# By command: how many arguments come before the secret ones.
_SHOWN = {"auth": 1, "acl|setuser": 2, "acl|getuser": 2, "acl|deluser": 2, "acl|dryrun": 2}
# It carries a whole request, which may be any of the others.
_SHOWN["proxy|check"] = 3
# By command: options, and how many secret arguments follow each.
_SECRET_OPTIONS = {"hello": {b"auth": 2}, "migrate": {b"auth": 1, b"auth2": 2}}


def redacted(command: Command, args: list[bytes]) -> list[bytes]:
    name = command.name
    if name in _SHOWN:
        return args[: _SHOWN[name]] + [_MASK] * (len(args) - _SHOWN[name])
    if name != "config|set" and name not in _SECRET_OPTIONS:
        return args
    hidden = {
        at + 1 + offset
        for at, arg in enumerate(args)
        for offset in range(_secrets_after(name, arg))
    }
    return [_MASK if at in hidden else arg for at, arg in enumerate(args)]


def _secrets_after(command: str, arg: bytes) -> int:
    if command in _SECRET_OPTIONS:
        return _SECRET_OPTIONS[command].get(arg.lower(), 0)
    setting = find_setting(text(arg))
    return setting is not None and setting.secret
