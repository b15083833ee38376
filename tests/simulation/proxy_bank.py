"""The bank's clients, through the proxies. They add WATCH and blocking pops to `pipelines`."""

from tests.simulation.bank import Bank
from tests.simulation.proxies import ProxySession


class ProxyBank(Bank):
    def _connect(self, key):
        session = ProxySession(self.sim.random.choice(self.sim.proxies))
        self._sessions[session] = None
        return session
