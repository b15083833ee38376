"""Authenticated, framed connections between the nodes of a cluster."""
