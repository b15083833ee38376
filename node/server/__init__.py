"""Builds a node, and runs it as a process."""
