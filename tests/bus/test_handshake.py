from msgspec import msgpack

from slotwise.node.network.bus.handshake import Rejection


def test_a_rejection_has_the_form_that_release_0_1_reads():
    assert msgpack.decode(msgpack.encode(Rejection("why"))) == {"type": "Refusal", "reason": "why"}
