"""Tracks which connections have proved that they know the cluster's secret."""

from slotwise.node.engine.client import Client
from slotwise.node.engine.engine import Engine
from slotwise.node.engine.interfaces import Service


class Proofs(Service):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.challenges: dict[Client, bytes] = {}
        self.proved: set[Client] = set()

    def client_reset(self, client: Client) -> None:
        if client.gone:
            self.challenges.pop(client, None)
            self.proved.discard(client)
