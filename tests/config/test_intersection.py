from hypothesis import given
from hypothesis import strategies as st

import slotwise.node.handlers.catalogue  # noqa: F401
from slotwise.node.access.intersection import intersect_users
from slotwise.node.access.rules import RuleError, build_user, password_hash, rules_of
from slotwise.node.commands import table
from tests.support.local import words

RULES = """on off nopass >a >b ~* ~x* ~xy %R~* %W~y* &* &n* &news +@all +@read -get +set -set
    +select|1 +select|2 +select +config|get +config -config|set +publish""".split()  # noqa: SIM905
RULES += ["(+del ~y*)", "(+get +publish ~x* &news)"]
REQUESTS = ["GET xy", "GET y", "SET y 1", "SET xy 1", "DEL y", "SELECT 1", "SELECT 2", "SELECT 3"]
REQUESTS += ["CONFIG GET a", "CONFIG SET a b", "PUBLISH news a", "PUBLISH no a", "KEYS *"]


def built(rules):
    user = build_user("u", [])
    for rule in rules:
        try:
            user = build_user("u", [*rules_of(user), rule])
        except RuleError:
            continue
    return user


def rights(user):
    allowed = {
        each for each in REQUESTS if not user.refusal(table.lookup(words(each)), words(each))
    }
    takes = {word for word in b"a b c".split() if password_hash(word) in user.password_hashes}
    logins = takes if user.needs_password else {b"a", b"b", b"c"}
    return allowed | (logins if user.enabled else set())


users = st.lists(st.sampled_from(RULES), max_size=10).map(built)


@given(st.lists(users, min_size=1, max_size=3))
def test_nobody_gains_a_right(definitions):
    common = rights(intersect_users(definitions))
    assert all(common <= rights(user) for user in definitions)


@given(users)
def test_a_user_that_all_have_alike_is_kept_as_it_is(user):
    assert rules_of(intersect_users([user, user])) == rules_of(user)
    assert not intersect_users([user, None]).enabled


def test_what_all_allow_is_kept():
    one = built(["on", ">a", ">b", "~x*", "~y*", "&*", "+@all", "-get"])
    other = built(["on", "nopass", "%W~*", "&news", "+set", "+get", "+select|1", "+publish"])
    kept = {b"a", b"b", "SET y 1", "SET xy 1", "SELECT 1", "PUBLISH news a"}
    assert rights(intersect_users([one, other])) == kept
