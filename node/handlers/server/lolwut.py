"""LOLWUT."""

from slotwise.node.commands.arguments import as_int
from slotwise.node.commands.routing import ViaProxy
from slotwise.node.commands.table import Family
from slotwise.node.engine.client import Client
from slotwise.node.monitoring.info import REDIS_VERSION

family = Family("server")

_COLUMNS = 64
_ROWS = 8
_SHADES = " .:-=+*#%@"


@family.command(
    "lolwut [VERSION integer]",
    -1,
    "readonly fast",
    summary="Draw how keys spread over the slots.",
    via_proxy=ViaProxy.ANY_SHARD,
)
def lolwut(client: Client, args: list[bytes]) -> None:
    if len(args) >= 3 and args[1].lower() == b"version":
        # Redis's pictures of these versions take numbers.
        for size in args[3 : 3 + {5: 3, 6: 2}.get(as_int(args[2]), 0)]:
            as_int(size)
    cells = [0] * (_COLUMNS * _ROWS)
    for slot in client.db.table.occupied:
        cells[slot.number * len(cells) // client.db.table.width] += slot.count
    fullest = max(cells) or 1
    shades = "".join(_SHADES[-(-keys * (len(_SHADES) - 1) // fullest)] for keys in cells)
    rows = "".join(f"|{shades[at : at + _COLUMNS]}|\n" for at in range(0, len(shades), _COLUMNS))
    client.reply.verbatim(f"{rows}Slotwise, speaking Redis ver. {REDIS_VERSION}\n".encode())
