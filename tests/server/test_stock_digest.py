import hashlib

from node.access import edits


def test_the_stock_users_digest_is_that_of_its_rules():
    assert hashlib.sha256(edits._STOCK_RULES.encode()).hexdigest() == edits._STOCK_DIGEST
