"""Settings, the secret and the state file."""

from random import Random

import pytest
from msgspec.structs import replace

from slotwise.cluster.map import Address
from slotwise.node.access.secret import configured_secret
from slotwise.node.clustering import identity, settings
from slotwise.node.clustering.state_file import StateFile
from slotwise.node.config.settings import Config, ConfigError
from slotwise.node.config.sources import load_config
from slotwise.node.system.errors import StartError
from tests.support.disk import ManualWorker, MemoryDisk
from tests.support.local import LocalNode


def seeds(count):
    return ",".join(f"n{index}:7000" for index in range(count))


@pytest.mark.parametrize(
    ("given", "shape"),
    [
        ({"seeds": seeds(1)}, (1, 0)),
        ({"seeds": seeds(3)}, (1, 2)),
        ({"seeds": seeds(6)}, (3, 1)),
        ({"seeds": seeds(3), "shards": 3}, (3, 0)),
        ({"seeds": seeds(6), "replicas": 2}, (2, 2)),
        ({"seeds": seeds(3), "shards": 5, "replicas": 1}, (5, 1)),
    ],
)
def test_unstated_numbers_follow_from_the_seeds(given, shape):
    plan = identity.plan_of(Config(**given))
    assert (plan.shards, plan.replicas) == shape


def test_seeds_in_any_order_and_spelling_make_one_plan():
    one, other = Config(seeds="b:1@9,[::1]:2"), Config(seeds="[::1]:2@10002 b:1@9, b:1@9")
    assert identity.plan_of(one).seeds == (Address("::1", 10002), Address("b", 9))
    assert identity.plan_of(one).seeds == identity.plan_of(other).seeds
    assert settings.Seeds().parse(settings.Seeds().show(one[settings.SEEDS])) == one[settings.SEEDS]


@pytest.mark.parametrize(
    "given",
    [
        {"seeds": "host"},
        {"seeds": "host:0"},
        {"seeds": "host:60000"},
        {"seeds": "::1:7000"},
        {"seeds": "host:1@"},
        {"cluster_announce_ip": "two\nlines"},
        {"cluster_listeners": "a:1=h:1,a:2=h:2"},
        {"cluster_listeners": "default:1=h:1"},
        {"cluster_listeners": "a=h:1"},
    ],
)
def test_bad_settings_are_refused(given):
    with pytest.raises(ConfigError, match="bad value"):
        Config(**given)


def check_secret(**settings):
    node = LocalNode(**settings)
    identity.require_secret_beyond_loopback(node.engine.config)
    identity.require_keys(node.services.keyring)


@pytest.mark.parametrize("bind", ["0.0.0.0", "*", "127.0.0.1 -::*", "192.0.2.1", "somewhere"])
def test_a_bus_beyond_loopback_needs_a_secret(bind):
    with pytest.raises(ConfigError, match="needs a secret"):
        check_secret(bind=bind)
    check_secret(bind=bind, cluster_secret="s")


def test_a_bus_without_administrators_needs_a_secret():
    check_secret(requirepass="word")
    with pytest.raises(ConfigError, match="needs a secret"):
        check_secret(user="default on nopass +get")


def test_the_secret_may_come_from_a_file_or_the_environment(tmp_path):
    assert configured_secret(Config()) == b""
    assert configured_secret(load_config([], {"SLOTWISE_CLUSTER_SECRET": "s"})) == b"s"
    path = tmp_path / "secret"
    config = Config(cluster_secret_file=path)
    with pytest.raises(ConfigError, match="cannot read"):
        configured_secret(config)
    path.write_text("\n")
    with pytest.raises(ConfigError, match="holds no secret"):
        configured_secret(config)
    path.write_text("from a file\r\n")
    assert configured_secret(config) == b"from a file"


async def test_clients_and_nodes_may_be_sent_to_different_addresses():
    config = Config(
        port=7000,
        cluster_announce_hostname="clients",
        cluster_announce_port=1,
        cluster_announce_bus_host="nodes",
        cluster_listeners="outside:7100=[::1]:2",
    )
    me = await identity.describe_self(config, "a" * 40)
    assert me.listeners == {"default": Address("clients", 1), "outside": Address("::1", 2)}
    assert me.bus == Address("nodes", 17000)


async def test_a_node_on_every_interface_announces_the_one_towards_its_seeds():
    me = await identity.describe_self(Config(bind="*", seeds="127.0.0.1:7000"), "a" * 40)
    assert me.address() == Address("127.0.0.1", 6379)


@pytest.mark.parametrize("seed", range(5))
def test_the_id_and_a_saved_vote_survive_a_power_cut(seed):
    disk, worker, outcomes = MemoryDisk(), ManualWorker(), []
    state = StateFile(disk, worker).load(Random())
    disk.cut_power(Random(seed))
    assert StateFile(disk, worker).load(Random()) == state
    StateFile(disk, worker).save(replace(state, term=7), outcomes.append)
    worker.finish()
    disk.cut_power(Random(seed))
    assert outcomes == [None]
    assert StateFile(disk, worker).load(Random()).term == 7


def test_a_damaged_state_file_stops_the_node():
    disk = MemoryDisk()
    file = StateFile(disk, ManualWorker())
    file.load(Random())
    disk.open(settings.STATE_FILE).write(20, b"z")
    with pytest.raises(StartError, match="damaged"):
        file.load(Random())
