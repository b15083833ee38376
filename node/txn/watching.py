"""WATCH on the keys of other shards. Each owner keeps the watch; EXEC asks it under lock."""

from functools import partial

from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.txn.attempt import Share
from slotwise.node.txn.messages import Action, AttemptFailed, AttemptStatus, Unwatch
from slotwise.node.txn.peers import PrimaryLink
from slotwise.node.txn.scope import Answer, Scope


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

    def watch(self, scope: Scope, client: Client, keys: list[bytes]) -> Answer:
        watch = self._by_client.setdefault(client, _RemoteWatch())
        self._watches.elsewhere[client] = partial(self._unwatch, client)
        by_share: dict[Share, list[bytes]] = {}
        for key in keys:
            by_share.setdefault(scope.attempt.share_of(key), []).append(key)
        scope.admit([b"WATCH", *keys], keys)
        for share, its_keys in by_share.items():
            watch.asked[share.peer] = None
            share.add(scope.step(Action.WATCH, [b"%d" % client.id, *its_keys]), its_keys)
        if len(by_share) > 1:
            # Another round costs less than the promises that locking in the last one would log.
            scope.attempt.flush()

        def answer() -> bytes:
            for share, its_keys in by_share.items():
                for key in its_keys:
                    watch.links.setdefault(key, share.peer)
            return b"+OK\r\n"

        return answer

    def check(self, scope: Scope, client: Client) -> None:
        watch = self._by_client.get(client)
        links = [(key, self._local) for _, key in self._watches.watched_by(client)]
        by_share: dict[Share, list[bytes]] = {}
        for key, peer in [*links, *(watch.links.items() if watch else ())]:
            share = scope.attempt.share_of(key)
            if share.peer is not peer:
                raise AttemptFailed(AttemptStatus.WATCH_BROKEN)
            by_share.setdefault(share, []).append(key)
        for share, keys in by_share.items():
            share.add(scope.step(Action.CHECK_WATCH, [b"%d" % client.id]), keys)

    def _unwatch(self, client: Client) -> None:
        for peer in self._by_client.pop(client).asked:
            if peer is not self._local:
                peer.send(Unwatch(b"%d" % client.id))
