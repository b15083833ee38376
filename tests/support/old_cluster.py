"""The directories that `slotwise up` of each release left when all its processes were killed.

Each has three shards with a replica each, and `requirepass` was PASSWORD. The logs' trailing zeros
are trimmed, and nothing else was edited.

| shard | hash tag | primary | replica |
|---|---|---|---|
| 1 | {b} | node-1 | node-4 |
| 2 | {c} | node-2 | node-5 |
| 3 | {a} | node-3 | node-6 |

Each shard has keys of six types and a function library twice: in its snapshot under `old`, as in
`{b}old:list` and `old_answer`, and in its log under `new`.

Shard 2 has promised its part of two MSETs, from "before" to "after", and knows neither outcome:
- `{b}committed` and `{c}committed`. In 0.1, shard 1 has logged its decision, and answered OK. In
  0.2 it has logged its own part, and shard 2's replica lacks both MSETs.
- `{a}aborted` and `{c}aborted`. Shard 3 has logged nothing of it.

In 0.2 the map has the users `app` and `deleted` as below, and `maxmemory-policy volatile-lrm`.
In 0.1 each shard has its own users:

| user | passwords | rights | history |
|---|---|---|---|
| app | app-password | ~app:* ~more:* +get +set | `~more:* +set` is only in the logs |
| deleted | deleted-password | ~* +@all | in the snapshots, and deleted in the logs |
| lonely | lonely-password | ~* +@all | only on shard 2, in its log |
| passwords | common | ~* +@read | also `>first` on shard 1, and `>second` on shard 2 |
| rights | rights-password | ~common:* +get | also `~first:* +set` on shard 1, and |
| | | | `~second:* +del` on shard 2 |

What the shards agree on was sent through the proxy, and the rest to one primary. `>first` is in a
snapshot, and the other differences are in the logs."""

import shutil
from pathlib import Path

from slotwise.local.cluster import LocalCluster

RELEASES = Path(__file__).parents[1] / "storage" / "releases"
FOLDER = RELEASES / "0.1-cluster"
PASSWORD = "fixture-password"
TAGS = ("{b}", "{c}", "{a}")


def old_cluster(directory, folder=FOLDER, **settings):
    """A cluster on a copy in `directory`, with fresh ports. Enter it to start it."""
    shutil.copytree(folder, directory, dirs_exist_ok=True)
    settings = {"relays": False, "requirepass": PASSWORD, "cluster_host": "fixture"} | settings
    return LocalCluster(directory=directory, **settings)
