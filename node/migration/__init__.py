"""Slot migration between live shards, and the operator's commands about slots and members.

`cluster.moves` defines moves and rounds. Start here with `source` and `target`.
"""
