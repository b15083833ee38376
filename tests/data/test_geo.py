"""Geo commands against Redis."""

import random
import re

from slotwise.node.handlers.data.geo import point_in
from slotwise.node.store.geohash import Area, GeoPoint


def by_value(reply):
    """Now and then Redis prints a double with more digits than it needs."""
    number = rb"(\$\d+\r\n|,)(-?\d+\.\d{10,}(?:e-\d+)?)"
    return re.sub(number, lambda match: match[1][:1] + b"%r" % float(match[2]), reply)


def compare(twin, lines):
    for line in lines.strip().splitlines():
        assert by_value(twin.ours.raw(line)) == by_value(twin.redis.raw(line)), line


def somewhere(rng, centre, spread):
    longitude = (centre[0] + rng.uniform(-spread, spread) + 180) % 360 - 180
    return longitude, max(-85.05, min(85.05, centre[1] + rng.uniform(-spread, spread)))


def test_random_searches_find_what_redis_finds_in_its_order(twin):
    rng = random.Random(twin.ours.client.reply.resp3)
    for _ in range(25):
        centre = rng.choice([0, 180, rng.uniform(-180, 180)]), rng.uniform(-70, 70)
        spread = 10 ** rng.uniform(-3, 0.5)
        places = [part for n in range(60) for part in (*somewhere(rng, centre, spread), n)]
        twin.same("GEOADD", "g", *places)
        compare(twin, "GEOPOS g 0 1 x\nGEOHASH g 0 1 x\nGEODIST g 0 1\nGEODIST g 2 3 ft")
        for _ in range(4):
            longitude, latitude = somewhere(rng, centre, spread)
            width, height = (rng.uniform(0, 200 * spread) for _ in range(2))
            compare(
                twin,
                f"""
                GEORADIUS g {longitude} {latitude} {width} km WITHDIST WITHHASH WITHCOORD
                GEOSEARCH g FROMLONLAT {longitude} {latitude} BYBOX {width} {height} mi WITHDIST
                GEORADIUSBYMEMBER_RO g 0 {width} km COUNT 4 ANY DESC
                GEOSEARCHSTORE d g FROMMEMBER 1 BYRADIUS {height} km COUNT 9 STOREDIST
                ZRANGE d 0 -1 WITHSCORES
            """,
            )


def test_no_place_is_missed_near_a_pole_or_in_a_vast_area(node, run):
    rng = random.Random(3)
    run("GEOADD", "g", *(part for n in range(150) for part in (*somewhere(rng, (0, 0), 180), n)))
    zset = node.engine.space.databases[0].get(b"g")
    places = {member: point_in(zset, member) for member in zset.names()}
    for _ in range(100):
        centre, is_box = somewhere(rng, (0, 0), 180), rng.random() < 0.5
        across, along = 10 ** rng.uniform(5, 7.3), 10 ** rng.uniform(5, 7.3)
        area = Area(GeoPoint(*centre), across, along if is_box else across, is_box)
        shape = ("BYBOX", 2 * across, 2 * along) if is_box else ("BYRADIUS", across)
        inside = [member for member, point in places.items() if area.distance_of(point) >= 0]
        assert sorted(run("GEOSEARCH", "g", "FROMLONLAT", *centre, *shape, "m")) == sorted(inside)


def test_edges_and_misuse(twin):
    twin.script("""
        GEOADD g 180 85.05112878 corner -180 -85.05112878 origin 0 0 middle 13.4 52.5 city
        ZADD g -5 odd 0.5 half
        ZRANGE g 0 -1 WITHSCORES
        GEOPOS g corner origin odd half
        GEOHASH g origin middle
        GEODIST g corner origin MI
        GEODIST g city city
        GEODIST g city nowhere
        GEODIST g city city yards
        GEODIST g city city m m
        GEOADD g XX CH 13.5 52.5 city 1 1 new
        GEOADD g NX XX 1 1 a
        GEOADD g CH CH CH
        GEOADD g 1 1 a 2
        GEOADD g 181 0 a
        GEOADD g 0 inf a
        GEOADD g x 0 a
        GEORADIUS g 0 0 inf km ASC
        GEORADIUS g 180 85.05112878 10 km
        GEORADIUSBYMEMBER g city 0 m
        GEORADIUS g 0 0 -1 km
        GEORADIUS g 0 0 x km
        GEORADIUS g 0 0 1 km ANY
        GEORADIUS g 0 0 1 km COUNT 0
        GEORADIUS g 0 0 1 km COUNT
        GEORADIUS g 0 0 1 km STORE d WITHDIST
        GEORADIUS g 0 0 1 km STOREDIST e STORE d
        ZRANGE d 0 -1 WITHSCORES
        GEORADIUS_RO g 0 0 1 km STORE d
        GEORADIUSBYMEMBER g nowhere 1 km
        GEORADIUSBYMEMBER nothing a x y
        GEORADIUSBYMEMBER nothing a 1 m STORE d
        EXISTS d
        GEOSEARCH g FROMMEMBER city FROMLONLAT 0 0 BYRADIUS 1 m
        GEOSEARCH g FROMMEMBER city BYBOX 1 1 m BYRADIUS 1 m
        geoSearch g FROMMEMBER city ASC DESC ASC
        GEOSEARCH g BYBOX 1 1 m ASC
        GEOSEARCH g FROMMEMBER city BYBOX 1 -1 m
        GEOSEARCH g FROMMEMBER city BYBOX 1 x m
        GEOSEARCH g FROMMEMBER city BYBOX 1 1 m STOREDIST
        GEOSEARCHSTORE d g FROMMEMBER city BYBOX 1 1 m WITHHASH
        COMMAND GETKEYS GEORADIUS g 0 0 1 km STORE store
        COMMAND GETKEYS GEORADIUSBYMEMBER g a 1 km STOREDIST e
    """)
