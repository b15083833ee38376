"""Launches a cluster on this machine, for `slotwise up`, tests and fault injection."""
