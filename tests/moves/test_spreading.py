from collections import Counter
from random import Random

import pytest

from slotwise.cluster.moves import with_owner
from slotwise.cluster.ranges import bits_of, each_slot
from slotwise.cluster.slots import SLOT_COUNT
from slotwise.cluster.spreading import Usage, most_ranges, spread
from tests.watching.scene import Scene, node_id

EVERYWHERE = range(SLOT_COUNT)
DATA = dict.fromkeys(EVERYWHERE, 1000)


class World:
    """A map that plans are applied to. Every shard reports all slots, and the planner picks."""

    def __init__(self, shards=3, room=None):
        self.map, self.room, self.random = Scene(shards, 0).map, room or {}, Random(1)

    def plan(self, loads, sizes=DATA, by="load", noise=0.0, commands=100_000):
        loads = {
            slot: load * self.random.uniform(1 - noise, 1 + noise) for slot, load in loads.items()
        }
        usages = {
            shard.primary: Usage(
                commands // len(self.map.shards), loads, sizes, self.room.get(index)
            )
            for index, shard in enumerate(self.map.shards)
        }
        plan = spread(self.map, usages, by)
        for primary, slots in plan.gains.items():
            self.map = with_owner(self.map, bits_of(slots), self.map.shard_of_node(primary).id)
        return plan

    def totals(self, weights):
        totals = Counter()
        for slot, weight in weights.items():
            totals[self.map.slot_table[slot]] += weight
        return [totals[index] for index in range(len(self.map.shards))]

    def tags(self, count, shard=0):
        owned = list(each_slot(self.map.shards[shard].slots))
        return dict.fromkeys(self.random.sample(owned, count), 1.0)

    @property
    def ranges(self):
        return sum(len(shard.slots) for shard in self.map.shards)


def moved(plan):
    return {slot for slots in plan.gains.values() for slot in each_slot(slots)}


def test_thirty_hot_tags_spread_and_no_cold_slot_moves():
    world = World()
    tags = world.tags(30)
    plan = world.plan(dict.fromkeys(EVERYWHERE, 1e-5) | tags)
    assert world.totals(tags) == [10, 10, 10]
    assert moved(plan) <= tags.keys() and plan.moved_bytes == 20 * 1000
    assert list(plan.after.values()) == pytest.approx([1 / 3] * 3, abs=0.001)


def test_load_that_a_coordinator_measured_is_spread_too():
    world = World()
    tags, (owner, coordinator, third) = world.tags(30), (s.primary for s in world.map.shards)
    usages = {owner: Usage(), coordinator: Usage(100_000, tags), third: Usage()}
    assert len(moved(spread(world.map, usages, "load")) & tags.keys()) == 20


def test_of_equally_hot_slots_those_with_the_least_data_move():
    world = World()
    tags = world.tags(30)
    large = dict.fromkeys(list(tags)[:10], 50_000)
    assert moved(world.plan(tags, DATA | large)) == tags.keys() - large.keys()


@pytest.mark.parametrize("count", [2, 4, 7, 31, 300])
def test_a_steady_load_with_noisy_measurements_comes_to_rest(count):
    world = World()
    tags = world.tags(count)
    plans = [world.plan(tags, noise=0.05) for _ in range(5)]
    assert [plan.gains for plan in plans[2:]] == [{}] * 3
    assert max(world.totals(tags)) <= max(-(-count // 3), count / 3 * 1.06)


@pytest.mark.parametrize("others", [0, 8, 40])
def test_a_slot_that_is_too_hot_is_named_and_stays(others):
    world = World()
    tags = world.tags(others + 1)
    star = next(iter(tags))
    for _ in range(2):
        plan = world.plan(tags | {star: 60.0}, noise=0.05)
        assert list(plan.too_heavy) == [star] and star not in moved(plan)
    assert world.totals(tags) == [1, others / 2, others / 2]


def test_two_slots_that_are_too_hot_are_parted():
    world = World()
    tags = world.tags(2)
    assert len(world.plan(tags).too_heavy) == 2
    assert sorted(world.totals(tags)) == [0, 1, 1]


def test_a_shards_data_is_not_moved_for_a_sliver_of_its_load():
    assert not World().plan(dict.fromkeys(EVERYWHERE, 1.0) | {7: 150_000.0}).gains


def test_an_even_load_moves_in_long_ranges():
    world = World()
    loads = {slot: 3.0 if slot < 5461 else 1.0 for slot in EVERYWHERE}
    world.plan(loads, noise=0.5)
    assert max(world.totals(loads)) < sum(loads.values()) / 3 * 1.05
    assert world.ranges <= 12


@pytest.mark.parametrize("commands", [99, 300, 3000])
def test_chance_in_a_small_sample_moves_nothing(commands):
    world = World()
    for _ in range(3):
        loads = Counter(world.random.choices(EVERYWHERE, k=commands))
        assert not world.plan(loads, commands=commands).gains


def test_by_memory_only_the_excess_moves():
    world = World()
    sizes = DATA | dict.fromkeys(world.tags(40), 200_000)
    excess = world.totals(sizes)[0] - sum(sizes.values()) / 3
    plan = world.plan({}, sizes, by="memory", commands=0)
    assert max(world.totals(sizes)) <= sum(sizes.values()) / 3 * 1.05
    assert plan.moved_bytes <= 1.05 * excess


def test_no_shard_gets_more_than_it_has_room_for():
    world = World(room={1: 3500, 2: 0})
    tags = world.tags(30)
    world.plan(tags)
    assert world.totals(tags) == [27, 3, 0]


def test_a_full_cache_evicts_a_little_to_take_load_but_not_to_take_memory():
    world = World()
    tags = world.tags(30)
    usage = Usage(10_000, tags, dict.fromkeys(tags, 1000), room=0, evictable=4000)
    usages = {shard.primary: usage for shard in world.map.shards}
    assert spread(world.map, usages, "load").moved_bytes == 8000
    assert not spread(world.map, usages, "memory").gains


def test_an_empty_shard_gets_its_share():
    world = World()
    world.map = with_owner(world.map, bits_of(world.map.shards[2].slots), world.map.shards[0].id)
    assert list(world.plan({}, by="memory").gains) == [node_id(2)]
    assert min(world.totals(DATA)) > 0.95 * 5461 * 1000


@pytest.mark.parametrize(("count", "turns"), [(30, 14), (90, 5), (150, 4)])
def test_ranges_stay_bounded_while_hot_spots_come_and_go(count, turns):
    world, counts = World(), []
    for turn in range(turns):
        tags = world.tags(count, turn % 3)
        plan = world.plan(tags)
        counts.append(world.ranges)
        assert max(world.totals(tags)) <= 1.1 * count / 3 and len(moved(plan)) < 500
    assert max(counts) <= most_ranges(3)


def test_a_map_that_has_too_many_ranges_gets_fewer():
    world = World()
    stripes = sum(1 << slot for slot in range(0, 400, 2))
    world.map = with_owner(world.map, stripes, world.map.shards[1].id)
    before, tags = world.ranges, world.tags(15, 2)
    world.plan(tags)
    assert world.totals(tags) == [5, 5, 5] and world.ranges < before
