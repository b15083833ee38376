"""With `cluster-rejoin`, a removed node that is started again joins as a new one.

An orchestrator gives a returning node its old volume. Nothing there is deleted: the node's files
move to a folder of their own, `cluster.state` last, so a start that is cut short is taken up again.
"""

import logging
from contextlib import closing
from pathlib import Path

from slotwise.cluster.map import ClusterMap
from slotwise.cluster.state import SavedState
from slotwise.node.access import users
from slotwise.node.clustering.settings import MADE_UP_SECRET_FILE, STATE_FILE
from slotwise.node.config import overlay
from slotwise.node.config.settings import Config
from slotwise.node.services.node import NodeServices
from slotwise.node.storage import layout
from slotwise.node.storage.saver import DBFILENAME
from slotwise.node.system.disk import Disk, RealDisk, make_directory
from slotwise.node.system.errors import StartError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05


def set_aside(disk: Disk, config: Config, node_id: str) -> None:
    """Raises OSError."""
    folder = Path(disk.describe(f"removed-{node_id[:8]}")).absolute()
    make_directory(folder)
    others = [layout.MANIFEST, config[DBFILENAME], MADE_UP_SECRET_FILE]
    others += [users.EDITS_FILE, overlay.EDITS_FILE]
    with closing(RealDisk(folder)) as aside:
        for names in ([*layout.data_files(disk), *others], [STATE_FILE]):
            for name in set(names) & set(disk.names()):
                disk.rename(name, aside.describe(name))
            aside.sync_names()
            disk.sync_names()
    log.warning(
        "Node %s was removed from its cluster, so this is a new node. Its files are kept in %s",
        *(node_id[:8], folder),
    )


def stop_if_removed_while_down(node: NodeServices, state: SavedState) -> None:
    """Such a node learns of it only once it has loaded its data. Its next start sets that aside."""
    assert node.cluster is not None
    control, was_away = node.cluster.control, state.was_member

    def follow(cluster: ClusterMap | None) -> None:
        nonlocal was_away
        was_away = was_away and not control.is_current
        if was_away and cluster is not None and state.node_id not in cluster.members:
            node.engine.scheduler.soon(stop_once_saved)

    def stop_once_saved() -> None:
        if control.is_saved:
            raise StartError("this node was removed while it was down; start it again to rejoin")
        node.engine.scheduler.after(_POLL_SECONDS, stop_once_saved)

    node.topology.early_listeners.append(follow)
