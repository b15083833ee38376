import pytest

from tests.support.replies import error_of

VALUES = [b"", b"a", b"A", b"ab", b"aab", b"a b", b"a\nb", b"]", b"-", b"\\", b"a)", b"1.5", b"_"]
VALUES += [b"\xe9", b"\xc9", b"\x01", b"\x0b", b"\x1b", b"a{2}", b"d", b"^"]
EXPRESSIONS = rb"""
    a ^a$ ^$ a|^$ | () a.b ^.$ a*b ^a+b ^a?b a*?b *a a|*b ^* a** a++ a*?* (a|b){2} ^a{,1}b a{2,}
    a{2}{1} a{2,1} a{256} a{ a{} a{x} a) (a ((a)|b)$ [ab] [^a] []] [^]] [a-] [-a] [\] [\d] [b-a]
    [a-c-e] [a [] [^ [[:upper:]] [^[:lower:]] [[:punct:][:digit:]] [[:nosuch:]] [[.a.]] [[=a=]]
    [[:cntrl:]] [a^] \d \D \w \W \s \S \e \n \. \\ \a \A \z \p a\b \bb a\Bb \ \xe9 \x{e9} \x01 \x{1
    \x{100} \x41 \Qa{2}\E \Q. (?i)A (?i:A)b (?-i)a (?:a)b (?#note)a (?=a) (?P<n>a) (a)\1
""".split()


@pytest.mark.parametrize("options", [[], ["NOCASE"]])
def test_expressions_match_and_fail_as_in_redis(run, real_redis, options):
    with real_redis.connect() as redis:
        replies = {}
        for server in (run, redis):
            server("ARSET", "a", 0, *VALUES)
            replies[server] = {
                expression: server.raw("ARGREP", "a", "-", "+", "RE", expression, *options)
                for expression in [*EXPRESSIONS, b"", b"\xe9", b"[\xe0-\xff]", b"a" * 2049]
            }
        redis("FLUSHALL")
    assert replies[run].items() ^ replies[redis].items() == set()


def test_an_expression_that_makes_others_backtrack_ends(run):
    run("ARSET", "a", 0, b"a" * 100_000)
    assert run("ARGREP", "a", "-", "+", "RE", "^(a|aa)+(a*)*b") == []


@pytest.mark.parametrize(
    ("expression", "problem"),
    [(r"\<a", "not supported"), ("(?n)a", "not supported"), ("((a{99}){99}){99}", "too large")],
)
def test_what_cannot_be_matched_is_refused(run, expression, problem):
    assert problem in error_of(run("ARGREP", "a", "-", "+", "RE", expression))
