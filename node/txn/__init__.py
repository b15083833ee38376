"""Cross-shard transactions: strict two-phase locking and two-phase commit.

Start with `coordinator` and `participant`. `supervisor` decides which requests need them, `plans`
turns commands into steps, and `records` is what survives a failover.
"""
