"""The write-ahead log, its compaction into snapshots, and recovery.

Start with `writer` and `log` for writes, and with `storage` for start-up and reloads.
"""
