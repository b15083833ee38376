"""A cluster's answers, made up."""

from msgspec.structs import replace

from slotwise.cluster.map import Address, Member
from slotwise.cluster.placement import first_map
from slotwise.status.diagnosis import diagnose
from slotwise.status.survey import ServerAnswers


def node_id(index):
    return f"{index}" * 40


def _member(index):
    address = Address("db", 7000 + index)
    return Member(node_id(index), address, {"default": address}, f"host{index}", boot=1)


class Scene:
    """With three shards and a replica each, nodes 0, 1 and 2 are the primaries of 3, 4 and 5."""

    def __init__(self, shards=3, replicas=1):
        members = [_member(index) for index in range(shards * (replicas + 1))]
        self.map = first_map("c" * 40, members, shards, replicas)
        self.silent = set()
        self.facts = [self._facts(member) for member in members]

    def fail(self, index):
        self.map = self.map.with_member(replace(_member(index), failed=True))
        return self.silence(index)

    def silence(self, *indexes):
        self.silent.update(indexes)
        return self

    def drop(self, index):
        shard = self.map.shard_of_node(node_id(index))
        self.map = self.map.with_shard(replace(shard, in_sync=(shard.primary,)), "a test")
        return self

    def say(self, *indexes, **facts):
        for index in indexes:
            self.facts[index] |= facts
        return self

    def readings(self):
        places = {node_id(index): ("db", 7000 + index) for index in range(len(self.facts))}
        return [
            ServerAnswers(place, error="refused")
            if index in self.silent
            else ServerAnswers(place, self.facts[index], node, self.map, places)
            for index, (node, place) in enumerate(places.items())
        ]

    def report(self):
        return diagnose(self.readings())

    def _facts(self, member):
        shard = self.map.shard_of_node(member.id)
        facts = {"db0": "keys=1000", "db3": "keys=1", "cluster_leader": node_id(1)}
        facts |= {"used_memory": "2000000", "instantaneous_ops_per_sec": "7"}
        if shard.primary != member.id:
            return facts | {"role": "slave", "master_link_status": "up"}
        for number, replica in enumerate(shard.replicas):
            port = self.map.members[replica].address().port
            facts[f"slave{number}"] = f"ip=db,port={port},offset=500"
        return facts | {"role": "master", "master_repl_offset": "540"}
