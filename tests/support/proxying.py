"""What a proxy says to a node before its first request."""

from slotwise.node.access.secret import OPEN_KEY, proxy_proof


def prove(run, key=OPEN_KEY):
    """`run` sends one command and returns its decoded reply."""
    return run("PROXY", "PROVE", proxy_proof(key, run("PROXY", "CHALLENGE", "")))


def attach(run, mode="SHARED", db=0):
    assert prove(run) == b"OK"
    assert isinstance(run("PROXY", "ATTACH", mode, db, "default", "", 2), int)
    return run
