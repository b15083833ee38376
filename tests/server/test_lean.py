"""A server loads OpenSSL only when something needs it."""

import subprocess
import sys

SCRIPT = """
import sys
from slotwise.lean import import_trio
import_trio()
import node.server, trio
print(sorted({"_hashlib", "_ssl", "idna"} & set(sys.modules)))
import ssl
stream = trio.SSLStream(trio.StapledStream(None, None), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
                        server_side=True)
print(stream.context.protocol.name)
"""


def test_openssl_is_loaded_on_first_use():
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    assert output.split() == ["[]", "PROTOCOL_TLS_SERVER"]
