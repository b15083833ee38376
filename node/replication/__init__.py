"""Primary-backup replication of a shard's log, and the commit point that replies wait for.

Start with `primary` and `replica`. `replication` switches between them, and `gate` holds replies.
"""
