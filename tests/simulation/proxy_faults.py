"""What can go wrong with a proxy and its links. Each fault is given a node, as in `faults`, and
picks a proxy itself."""

from tests.simulation import faults


def kill_proxy(sim, node):
    return faults.kill(sim, _any_proxy(sim))


def cut_proxy_power(sim, node):
    return faults.cut_power(sim, _any_proxy(sim))


def freeze_proxy(sim, node):
    return faults.freeze(sim, _any_proxy(sim))


def slow_proxy_network(sim, node):
    return faults.slow_network(sim, _any_proxy(sim))


def reset_node_links(sim, node):
    """The clients stay connected, and so see what the proxy makes of it."""
    proxy = _any_proxy(sim)
    for end in list(proxy.process.ends) if proxy.process else ():
        if end.dialled and sim.random.random() < 0.8:
            end.reset()


def reset_client_links(sim, node):
    faults.reset_links(sim, _any_proxy(sim).clients)


def cut_proxy_from_nodes(sim, node):
    sim.partition([_any_proxy(sim)], sim.random.choice([[node], [node], sim.machines]))
    return sim.heal


def cut_replies_to_proxy(sim, node):
    """The node runs what it is sent, and the proxy does not learn of it."""
    sim.cuts.add((node, _any_proxy(sim)))
    return sim.heal


def cut_proxy_from_clients(sim, node):
    proxy = _any_proxy(sim)
    sim.partition([proxy], [proxy.clients])
    return sim.heal


def isolate_with_proxy(sim, node):
    """The proxy keeps an old map, by which a deposed primary still leads."""
    side = [node, _any_proxy(sim)]
    sim.partition(side, [each for each in sim.machines + sim.proxies if each not in side])
    return sim.heal


# With their weights, which add up to about as much as those of the nodes' faults.
PROXY_FAULTS = {
    kill_proxy: 3,
    cut_proxy_power: 2,
    freeze_proxy: 3,
    slow_proxy_network: 3,
    reset_node_links: 8,
    reset_client_links: 2,
    cut_proxy_from_nodes: 3,
    cut_replies_to_proxy: 3,
    cut_proxy_from_clients: 1,
    isolate_with_proxy: 4,
}


def _any_proxy(sim):
    proxy = sim.random.choice(sim.proxies)
    sim.note(f"the fault strikes {proxy}")
    return proxy
