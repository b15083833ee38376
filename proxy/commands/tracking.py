"""CLIENT TRACKING and CLIENT CACHING. See `proxy.tracking`."""

from slotwise.node.pubsub.broker import KEY_PREFIX
from slotwise.proxy.commands.pubsub import confirmed
from slotwise.proxy.multistep import Steps, multistep, permitted_here
from slotwise.proxy.services import proxy_of
from slotwise.proxy.session import Session

# Inside a transaction. Otherwise it is answered at once, as it precedes every cached read.
multistep("client|caching")(permitted_here)


@multistep("client|tracking")
def tracking(session: Session, args: list[bytes]) -> Steps[bytes]:
    proxy, reply = proxy_of(session), (yield from permitted_here(session, args))
    tracker, subscriptions = proxy.tracking.trackers.get(session.id), proxy.subscriptions
    if tracker is None:
        held = subscriptions.topics_of(session)
        subscriptions.remove(session, [topic for topic in held if topic[0] == KEY_PREFIX])
    # A cluster-aware client reads at the nodes, and tracks its keys there.
    elif tracker.broadcast or not session.is_cluster_aware:
        topics = [(KEY_PREFIX, prefix) for prefix in tracker.prefixes or [b""]]
        yield from confirmed(session, subscriptions.add(session, topics))
    return reply
