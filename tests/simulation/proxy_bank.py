"""The bank's clients, through the proxies. They add WATCH and blocking pops to `pipelines`."""

from slotwise.node.wire.errors import CommandError
from tests.simulation.bank import QUEUES, Bank
from tests.simulation.pipelines import is_refusal
from tests.simulation.proxies import ProxySession
from tests.simulation.session import HUNG_UP


class ProxyBank(Bank):
    def _connect(self, key):
        session = ProxySession(self.sim.random.choice(self.sim.proxies))
        self._sessions[session] = None
        return session

    def _pop(self):
        """The proxy adds the token, and retries by itself."""
        self._finish(self._connect(None), [["BLPOP", *QUEUES, self.sim.timeout]], self._record)

    def _record(self, reply):
        if isinstance(reply, list):
            self._popped.append(reply[1])
        elif isinstance(reply, CommandError):
            self._unknown_pops += not is_refusal(reply)
        elif reply is HUNG_UP:
            self._unknown_pops += 1
