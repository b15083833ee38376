from random import Random

import pytest

from slotwise.node.network.bus.frames import FrameReader, frame


@pytest.mark.parametrize("seed", range(20))
def test_frames_come_out_whole_however_the_stream_is_cut(seed):
    random = Random(seed)
    payloads = [random.randbytes(random.choice([0, 1, 5, 300, 5000])) for _ in range(40)]
    stream, reader, taken = b"".join(map(frame, payloads)), FrameReader(), []
    while stream:
        size = random.choice([0, 1, 3, 4, 9, 700, 4000])
        reader.feed(stream[:size])
        stream = stream[size:]
        while random.random() < 0.6 and (payload := reader.take(5000)) is not None:
            taken.append(payload)
    assert taken + list(iter(lambda: reader.take(5000), None)) == payloads


def test_the_largest_length_is_refused_each_time():
    reader = FrameReader()
    reader.feed(b"\xff" * 4)
    for _ in range(2):
        with pytest.raises(ValueError, match="4294967295 bytes is over the limit"):
            reader.take(2**31)
