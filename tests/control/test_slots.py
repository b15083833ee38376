import itertools
import re
from random import Random

import pytest
from crc16.crc16pure import crc16xmodem

from slotwise.cluster.slots import key_slot


@pytest.mark.parametrize("padding", [b"", b"x" * 61])
def test_every_arrangement_of_braces_hashes_as_the_specification_says(padding):
    for length in range(7):
        for letters in itertools.product(b"{}\xff", repeat=length):
            key = bytes(letters) + padding
            tag = re.match(rb"[^{]*\{([^}]+)\}", key)
            assert key_slot(key) == crc16xmodem(tag[1] if tag else key) % 16384, key


def test_keys_of_every_length_hash_as_the_specification_says():
    chance = Random(1)
    for length in range(70):
        for _ in range(20):
            key = chance.randbytes(length).replace(b"{", b"\0")
            assert key_slot(key) == crc16xmodem(key) % 16384, key
