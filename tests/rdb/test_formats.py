import struct
from random import Random

import pytest

from slotwise.node.rdb.format import RdbError
from slotwise.node.rdb.loader import Loader
from slotwise.node.rdb.parser import Parser, Sink
from slotwise.node.rdb.payload import dump_functions, restore_functions, restore_value
from slotwise.node.wire.errors import CommandError
from tests.rdb.samples import (
    ARRAYS,
    COMMON,
    FIELD_EXPIRY,
    FILES,
    LIBRARY,
    MEMBER_EXPIRY,
    content,
    contents,
    filled,
    loaded,
    saved,
    sealed,
)
from tests.support.processes import start_redis
from tests.support.replay import run_and_undo

MODULE_ID = b"\x81\x45\xe2\x52\x38\xdf\x91\x2c\x03"


def file_of(records, header=b"REDIS0011"):
    return header + records + b"\xff" + bytes(8)


@pytest.mark.parametrize("path", sorted(FILES.iterdir()), ids=lambda path: path.stem)
def test_files_of_other_servers_load(path):
    data = path.read_bytes()
    expected = filled(COMMON, FIELD_EXPIRY if b"hash:expiring" in data else [])
    assert contents(loaded(data), exact=False) == contents(expected, exact=False)
    assert contents(loaded(data, chunk_size=1)) == contents(loaded(data))


@pytest.mark.parametrize("compression", ["yes", "no"])
def test_our_files_carry_everything(compression):
    node = filled(COMMON, ARRAYS, FIELD_EXPIRY, MEMBER_EXPIRY, rdbcompression=compression)
    data = saved(node)
    assert contents(loaded(data, chunk_size=7)) == contents(node)
    assert (b"w" * 300 in data) == (compression == "no")


def test_loaded_members_expire():
    node = loaded(saved(filled(COMMON, MEMBER_EXPIRY)))
    node.advance(10**10)
    assert node.connect()("SISMEMBER set:small a") == 0


def test_the_version_is_one_that_valkey_reads_unless_fields_expire():
    assert saved(filled(COMMON, MEMBER_EXPIRY)).startswith(b"REDIS0011")
    assert saved(filled(FIELD_EXPIRY)).startswith(b"REDIS0012")


def test_a_newer_version_loads_if_all_that_it_holds_is_known():
    data = saved(node := filled(COMMON, ARRAYS))
    assert contents(loaded(b"REDIS0015" + data[9:-8] + bytes(8))) == contents(node)
    assert restore_value(sealed(b"\x00\x01v", version=15), 99) == b"v"
    with pytest.raises(CommandError, match="hash template"):
        restore_value(sealed(b"\x1d\x01v", version=15), 99)


def test_only_a_file_that_holds_arrays_has_their_version():
    node = filled(COMMON, ARRAYS)
    assert saved(node).startswith(b"REDIS0014")
    node.connect()("DEL array array:long array:full")
    assert saved(node).startswith(b"REDIS0011")


def test_doubles_in_an_array_of_redis_keep_their_text(real_redis, run):
    random = Random(1)
    numbers = [random.random() * 10 ** random.randrange(-4, 24) for _ in range(4000)]
    # Redis prints the first two with other digits than Python does.
    numbers += [0.593271845571195, 191307331027784.62, 2.0**-9, 2.0**70, -1.5]
    with real_redis.connect() as redis:
        redis("ZADD", "z", *[part for number in numbers for part in (number, number)])
        texts = redis("ZMSCORE", "z", *numbers)
        texts += [text + b".0" for text in texts if text.isdigit()] + [b"-0.0", b"0.0"]
        redis("ARSET", "a", 0, *texts)
        assert run("RESTORE", "a", 0, redis("DUMP a")) == b"OK"
        redis("FLUSHALL")
    assert run("ARGETRANGE", "a", 0, len(texts) - 1) == texts


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("XNACK s g FAIL IDS 1 1 FORCE", "XACK s g 1"),
        ("XNACK s g FAIL IDS 1 1 FORCE", "XCLAIM s g c 0 1"),
        ("XNACK s g FAIL IDS 1 1 FORCE", "XGROUP DESTROY s g"),
        ("XCFGSET s IDMP-MAXSIZE 5", "XCFGSET s IDMP-MAXSIZE 100"),
        ("XADD s IDMP p i * a b", "DEL s"),
    ],
)
def test_a_stream_raises_the_version_only_while_it_must(node, run, start, end):
    run("XADD s 1 a b")
    run("XGROUP CREATE s g 0")
    run(start)
    run_and_undo(run, end)
    assert saved(node).startswith(b"REDIS0014")
    run(end)
    assert saved(node).startswith(b"REDIS0011")


def test_redis_loads_our_file(tmp_path):
    dump = tmp_path / "dump.rdb"
    dump.write_bytes(saved(filled(COMMON, ARRAYS, FIELD_EXPIRY, MEMBER_EXPIRY)))
    expected = filled(COMMON, ARRAYS, FIELD_EXPIRY)
    with start_redis(tmp_path, sanitize_dump_payload="yes") as redis, redis.connect() as run:
        for command in "XREVRANGE stream + -", "XRANGE stream - +":
            assert run(command) == expected.connect()(command)
        assert run("SAVE") == b"OK"
    assert contents(loaded(dump.read_bytes())) == contents(expected)


def test_payloads_pass_both_ways(real_redis):
    node = filled(COMMON, ARRAYS, FIELD_EXPIRY, MEMBER_EXPIRY)
    ours, expected = node.connect(), contents(filled(COMMON, ARRAYS, FIELD_EXPIRY))
    with real_redis.connect() as redis:
        for key in ours("KEYS *"):
            payload = ours("DUMP", key)
            assert content(restore_value(payload, 2**20)) == contents(node)[0, key][0]
            assert redis("RESTORE", key, 0, payload, "REPLACE") == b"OK"
            assert content(restore_value(redis("DUMP", key), 2**20)) == expected[0, key][0]
        redis("FLUSHALL")


def test_function_payloads_pass_both_ways(real_redis):
    with real_redis.connect() as redis:
        assert redis("FUNCTION", "RESTORE", dump_functions([LIBRARY.encode()]), "FLUSH") == b"OK"
        assert restore_functions(redis("FUNCTION DUMP")) == [LIBRARY.encode()]
        redis("FUNCTION FLUSH")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"\x09\x0a\x01\x01f\x02\x02vv--\xff", {b"f": (b"vv", 0)}),
        (b"\x03\x02\x01a\x031.5\x01b\xfe", {b"a": (1.5, 0), b"b": (float("inf"), 0)}),
        (b"\x16\x01\x05\x01f\x01v", {b"f": (b"v", 5)}),
        (b"\x12\x01\x01\x03big", [b"big"]),
        (b"\x0a\x0e\x0e\0\0\0\x0a\0\0\0\x01\0\0\x01a\xff", [b"a"]),
    ],
    ids=["zipmap", "text scores", "draft field expiry", "plain node", "ziplist"],
)
def test_rare_encodings(body, expected):
    assert content(restore_value(sealed(body), 2**20)) == expected


def test_hints_are_skipped_and_old_deadlines_read():
    hints = b"\xf4\x01\x02\x00\xfb\x01\x00\xfd" + struct.pack("<I", 5) + b"\xf8\x09\xf9\x07"
    data = b"REDIS0004" + hints + b"\x00\x01k\x01v\x00\x01l\x01w\xff"
    assert contents(loaded(data)) == {(0, b"k"): (b"v", 5000), (0, b"l"): (b"w", 0)}


def test_a_modules_settings_are_skipped_by_name():
    parser = Parser(Sink())
    parser.feed(file_of(b"\xf7" + MODULE_ID + b"\x02\x02\x05\x01x\x04" + bytes(8) + b"\x00"))
    parser.finish()
    assert parser.omissions == {"the settings of the module ReJSON-RL"}


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (file_of(b"\x07\x03doc" + MODULE_ID), "module type ReJSON-RL .* in key 'doc'"),
        (file_of(b"\x1d\x01a", b"REDIS0015"), r"29 \(a hash template\) .* 15 .* in key 'a'"),
        (file_of(b"\xf2\xff", b"REDIS0015"), r"242 \(a hash template\) of RDB version 15"),
        (file_of(b"\xf0\xff", b"REDIS0016"), "opcode 240 of RDB version 16"),
        (file_of(b"\x63\x01a"), "value type 99 is unknown"),
        (file_of(b"", b"REDIS0080"), "Redis's RDB version 80"),
        (file_of(b"", b"VALKEY081"), "Valkey's RDB version 81"),
        (file_of(b"\xf3", b"VALKEY080"), "slot import"),
        (b"*1\r\n$4\r\nPING\r\n", "not an RDB file"),
        (b"", "ends too early"),
        (file_of(b"") + b"*", "goes on after its end"),
        (file_of(b"")[:-1] + b"\x01", "checksum"),
        (file_of(b"\x00\x01k\x01v" * 2), "key 'k' occurs twice"),
        (file_of(b"\xfe\x10\x00\x01k\x01v"), "database 16"),
        (file_of(b"\x00\x01k\x81\x00\xff" + bytes(6)), "ends too early"),
        (file_of(b"\xfa\x10slotwise-state-1\x04\x03GET"), "wrong number of arguments"),
    ],
)
def test_refusals_name_the_problem(node, data, problem):
    loader = Loader(node.engine)
    loader.feed(data)
    for _ in range(2):
        with pytest.raises(RdbError, match=problem):
            loader.finish()


def test_a_module_payload_is_refused_by_name():
    with pytest.raises(CommandError, match="ReJSON-RL"):
        restore_value(sealed(b"\x07" + MODULE_ID), 2**20)
