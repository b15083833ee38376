"""WATCH on keys of other shards. Each owner keeps the watch, and EXEC checks it under the locks."""

from functools import partial

from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.txn.branch_handle import BranchHandle
from slotwise.node.txn.messages import Action, AttemptFailed, AttemptStatus, Unwatch
from slotwise.node.txn.peers import PrimaryLink
from slotwise.node.txn.step_builder import Answer, StepBuilder


class _RemoteWatch:
    def __init__(self) -> None:
        self.asked: dict[PrimaryLink, None] = {}
        # A watch lasts only as long as the link that it was set through.
        self.links: dict[bytes, PrimaryLink] = {}


class Watching:
    def __init__(self, engine: Engine, local: PrimaryLink) -> None:
        self._watches = engine.watches
        self._local = local
        self._by_client: dict[Client, _RemoteWatch] = {}

    def keys_of(self, client: Client) -> list[bytes]:
        watch = self._by_client.get(client)
        here = [key for _, key in self._watches.watched_by(client)]
        return here if watch is None else [*here, *watch.links]

    def watch(self, builder: StepBuilder, client: Client, keys: list[bytes]) -> Answer:
        watch = self._by_client.setdefault(client, _RemoteWatch())
        self._watches.elsewhere[client] = partial(self._unwatch, client)
        by_branch: dict[BranchHandle, list[bytes]] = {}
        for key in keys:
            by_branch.setdefault(builder.attempt.branch_of(key), []).append(key)
        builder.admit([b"WATCH", *keys], keys)
        for branch, its_keys in by_branch.items():
            watch.asked[branch.peer] = None
            branch.add(builder.step(Action.WATCH, [b"%d" % client.id, *its_keys]), its_keys)
        if len(by_branch) > 1:
            # An extra round is cheaper than taking locks in the last one, which then needs
            # confirming.
            builder.attempt.flush()

        def answer() -> bytes:
            for branch, its_keys in by_branch.items():
                for key in its_keys:
                    watch.links.setdefault(key, branch.peer)
            return b"+OK\r\n"

        return answer

    def check(self, builder: StepBuilder, client: Client) -> None:
        watch = self._by_client.get(client)
        links = [(key, self._local) for _, key in self._watches.watched_by(client)]
        by_branch: dict[BranchHandle, list[bytes]] = {}
        for key, peer in [*links, *(watch.links.items() if watch else ())]:
            branch = builder.attempt.branch_of(key)
            if branch.peer is not peer:
                raise AttemptFailed(AttemptStatus.WATCH_BROKEN)
            by_branch.setdefault(branch, []).append(key)
        for branch, keys in by_branch.items():
            branch.add(builder.step(Action.CHECK_WATCH, [b"%d" % client.id]), keys)

    def _unwatch(self, client: Client) -> None:
        for peer in self._by_client.pop(client).asked:
            if peer is not self._local:
                peer.send(Unwatch(b"%d" % client.id))
