import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.node.wire.errors import ProtocolError
from slotwise.node.wire.inline import quote, split_words
from slotwise.node.wire.reply import Reply, encode_request
from slotwise.node.wire.requests import RequestParser
from slotwise.node.wire.responses import ResponseSplitter, decode

arguments = st.lists(st.binary(max_size=20), min_size=1, max_size=12)
values = st.recursive(
    st.none() | st.binary(max_size=20) | st.integers(-(2**63), 2**63 - 1),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.binary(), inner, max_size=3),
    max_leaves=10,
)


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def drain(reader, chunks, look_ahead=False):
    found = []
    for chunk in chunks:
        reader.feed(chunk)
        if look_ahead and reader.can_look_ahead():
            reader.look_ahead()
        found += iter(reader.next, None)
    return found


@given(st.lists(arguments, max_size=5), st.integers(1, 200), st.booleans())
def test_requests_survive_any_cut(requests, size, look_ahead):
    parser = RequestParser()
    data = b"".join(map(encode_request, requests))
    assert drain(parser, pieces(data, size), look_ahead) == requests
    assert parser.buffered() == 0


@pytest.mark.parametrize("look_ahead", [False, True])
@pytest.mark.parametrize("shift", range(-2, 6))
def test_a_long_argument_survives_a_cut_near_its_end(shift, look_ahead):
    long = bytes(range(256)) * 300
    requests = [[b"SET", b"key", long, b"GET"], [long], [b"PING"]]
    data = b"".join(map(encode_request, requests))
    cut = data.index(long) + len(long) + shift
    parser = RequestParser()
    chunks = pieces(data[:cut], 30_000) + [data[cut : cut + 1]] + pieces(data[cut + 1 :], 30_000)
    assert drain(parser, chunks, look_ahead) == requests
    assert parser.buffered() == 0


def test_names_that_differ_only_in_length_or_zero_bytes_stay_apart():
    requests = [[b"GET\0\0\0\0\0"[:length], b"key"] for length in range(9)] * 2
    assert drain(RequestParser(), [b"".join(map(encode_request, requests))]) == requests


@given(st.lists(st.sampled_from([0, 5, 9000, 600_000]), max_size=12), st.floats(0, 1))
def test_long_strings_in_a_reply_can_be_cut_off_and_taken_in_parts(sizes, share):
    reply, expected = Reply(), b""
    for number, size in enumerate(sizes):
        reply.bulk(bytes([number]) * size)
        expected += b"$%d\r\n%b\r\n" % (size, bytes([number]) * size)
    assert reply.size() == len(expected)
    kept = round(len(expected) * share)
    reply.truncate(kept)
    reply.ok()
    assert b"".join(iter(reply.take_some, b"")) == expected[:kept] + b"+OK\r\n"


@given(arguments, st.integers(1, 9))
def test_quoted_inline_requests_read_back(args, size):
    line = b" ".join(map(quote, args)) + b"\r\n"
    assert drain(RequestParser(), pieces(line, size)) == [args]


@given(st.lists(values, max_size=4), st.integers(1, 50))
def test_replies_survive_any_cut(items, size):
    reply = Reply()
    reply.resp3 = True
    for item in items:
        reply.value(item)
    assert [decode(each) for each in drain(ResponseSplitter(), pieces(reply.take(), size))] == items


@given(st.lists(st.sampled_from([b"*", b"$", b"\r\n", b"1", b"-", b"0", b'"', b"\n", b"a", b" "])))
def test_garbage_gives_requests_or_a_protocol_error(chunks):
    def outcome(chunks):
        try:
            return drain(RequestParser(), chunks)
        except ProtocolError as error:
            return str(error)

    assert outcome(chunks) == outcome([b"".join(chunks)])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'a "b c" \'d\\\'e\' f"g h"', [b"a", b"b c", b"d'e", b"fg h"]),
        (b'"\\x41\\n\\q" ""', [b"A\nq", b""]),
        (b'"open', None),
        (b'"a"b', None),
    ],
)
def test_quoting(line, words):
    assert split_words(line) == words


def test_a_claimed_length_allocates_nothing():
    parser = RequestParser()
    tracemalloc.start()
    assert drain(parser, [b"*2000000000\r\n$536870912\r\nabc"]) == []
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


def test_an_error_cannot_be_made_to_end_its_line():
    reply = Reply()
    reply.error("ERR a\r\n+OK")
    assert reply.take() == b"-ERR a  +OK\r\n"


def test_a_length_that_never_ends_is_refused():
    with pytest.raises(ProtocolError, match="too big bulk count string"):
        drain(RequestParser(), [b"*1\r\n$", b"1" * 70_000])
