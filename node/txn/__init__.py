"""Cross-shard transactions: strict two-phase locking and two-phase commit.

Start with `coordinator` and `participant`. `supervisor` decides which requests need them, and
`grouping` is their queue. `plans` runs commands on `copies` or turns them into steps. `records` is
what survives a failover.
"""
