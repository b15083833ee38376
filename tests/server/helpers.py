from slotwise.node.wire.reply import encode_request
from tests.support.local import words


def send(session, request):
    """For a request that gets no reply yet."""
    session.write(encode_request(words(request)))
