"""Moves slots between shards while both serve, and takes an operator's orders."""
