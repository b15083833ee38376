"""A server loads OpenSSL only when something needs it."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

from node.access.edits import FILE_NAME
from tests.support.processes import start_node

USE_TRIOS_TLS = """
from slotwise.lean import import_trio
import_trio()
import ssl, trio
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
print(trio.SSLStream(trio.StapledStream(None, None), context, server_side=True).pending())
"""


def test_openssl_is_loaded_on_first_use(tmp_path):
    with start_node(tmp_path) as node, node.connect() as run:
        maps = Path(f"/proc/{node.process.pid}/maps")
        assert run("SET", "k", "v") == b"OK"
        assert "libcrypto" not in maps.read_text()
        assert run("SCRIPT", "LOAD", "") == hashlib.sha1(b"").hexdigest().encode()
        rules = run("ACL", "LIST")[0].removeprefix(b"user default ")
    recorded = json.loads((tmp_path / FILE_NAME).read_text())
    assert recorded["default"][0] == hashlib.sha256(rules).hexdigest()


def test_trio_still_finds_the_modules_that_were_put_off():
    assert subprocess.check_output([sys.executable, "-c", USE_TRIOS_TLS], text=True) == "0\n"
