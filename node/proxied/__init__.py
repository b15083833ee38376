"""A node's side of the protocol between a proxy and a shard. `messages` describes it."""
