"""Random requests, valid and not, from the grammar that each command declares."""

from functools import cache
from itertools import pairwise
from random import Random

from slotwise.node.commands import table
from slotwise.node.handlers.server.grammar import (
    Keyword,
    Maybe,
    OneOf,
    Placeholder,
    Repeated,
    Sequence,
    parse_syntax,
)
from tests.conformance.vocabulary import ANY_KEY, INT64_MAX, KEYS, LEX_KEYS, ODD_WORDS, WORDS

_COUNTERS = {"numkeys", "numfields", "nummembers", "numids"}
# So that there is something to read and remove, and it is not gone too soon.
_WEIGHTS = {
    "xadd": 40,
    "xreadgroup": 24,
    "xclaim": 12,
    "xautoclaim": 8,
    "xnack": 8,
} | dict.fromkeys(["xtrim", "xgroup|destroy", "xgroup|delconsumer", "flushall", "flushdb"], 1)

_terms_of = cache(parse_syntax)


class Requests:
    def __init__(self, seed, commands, words=WORDS, group=None):
        """`group` chooses the keys of commands that take any type."""
        self.random = Random(seed)
        self._commands = commands
        self._weights = [
            _WEIGHTS.get(each.name, 8 if each.flags & table.DENYOOM else 4) for each in commands
        ]
        self._words = words
        self._usual_keys = KEYS.get(group, ANY_KEY)
        self._step = 0

    def some_commands(self, count):
        return self.random.choices(self._commands, self._weights, k=count)

    def commands(self, extra):
        """Each one once and some more, in a random order."""
        commands = self._commands + self.some_commands(extra)
        self.random.shuffle(commands)
        return commands

    def well_formed(self, command):
        while True:
            request = self._build(command, _terms_of(command.syntax))
            if not _claims_beside_history(command, request):
                return request

    def spoiled(self, command):
        while True:
            spoil = self._with_an_option_twice if self.random.random() < 0.25 else self._mistyped
            request = spoil(command)
            if not (_expires_soon(request) or _is_a_known_difference(command, request)):
                return request

    def _with_an_option_twice(self, command):
        """Or with two that exclude each other."""
        terms = list(_terms_of(command.syntax))
        if places := [at for at, term in enumerate(terms) if isinstance(term, Maybe | OneOf)]:
            place = self.random.choice(places)
            option = terms[place].item if isinstance(terms[place], Maybe) else terms[place]
            terms[place] = Sequence((option, option))
        return self._build(command, terms)

    def _mistyped(self, command):
        """With words added, dropped or replaced."""
        request, other = self.well_formed(command), self.well_formed(command)
        first = command.name.count("|") + 1
        place = self.random.randint(first, len(request))
        odd = [_as_bytes(self.random.choice(ODD_WORDS))]
        tail = other[self.random.randint(first, len(other)) :]
        new, dropped = self.random.choice(
            [(odd, 1)] * 5 + [(odd, 0), ([], 1), ([], 99), (tail, 0), (tail[:2], 0)]
        )
        request[place : place + dropped] = new
        return request

    def _build(self, command, terms):
        self._step += 1
        # One count serves every repetition, so that weights match keys and IDs match streams.
        repeats = self.random.choice([1, 1, 2, 2, 3])
        leaves = self._expand_all(terms, repeats)
        by_name = Placeholder("lex-min") in leaves
        is_producer = Placeholder("producer") in leaves or command.name == "xcfgset"
        if is_producer and self.random.random() < 0.9:
            leaves = [_as_a_producer(command, leaf) for leaf in leaves]
        filled = [self._fill(command, leaf, by_name) for leaf in leaves]
        return [_as_bytes(word) for word in command.name.split("|") + filled]

    def _expand(self, term, repeats):
        match term:
            case Sequence(items):
                return self._expand_all(items, repeats)
            case OneOf(choices):
                return self._expand(self.random.choice(choices), repeats)
            case Maybe(Repeated() as item):
                return self._expand(item, repeats) if self.random.random() < 0.85 else []
            case Maybe(item):
                return self._expand(item, repeats) if self.random.random() < 0.35 else []
            case Repeated(item):
                return self._expand_all([item] * repeats, repeats)
            case Placeholder(name) if name in _COUNTERS:
                return [Keyword(str(repeats))]
        return [term]

    def _expand_all(self, terms, repeats):
        """Now and then, two options change places."""
        terms = list(terms)
        optional = [place for place, term in enumerate(terms) if isinstance(term, Maybe)]
        if len(optional) > 1 and self.random.random() < 0.2:
            one, other = self.random.sample(optional, 2)
            terms[one], terms[other] = terms[other], terms[one]
        return [leaf for term in terms for leaf in self._expand(term, repeats)]

    def _fill(self, command, leaf, by_name):
        if leaf == Keyword("*") and self.random.random() < 0.99:
            # Seldom, because the two servers' streams part ways after it.
            leaf = Placeholder("id")
        if isinstance(leaf, Keyword):
            return leaf.word.lower() if self.random.random() < 0.2 else leaf.word
        if leaf.name == "key":
            return self.random.choice(LEX_KEYS if by_name else self._keys(command))
        source = (
            self._words.get(f"{command.name} {leaf.name}")
            or self._words.get(f"{command.group} {leaf.name}")
            or self._words[leaf.name]
        )
        return source(self.random, self._step) if callable(source) else self.random.choice(source)

    def _keys(self, command):
        if self.random.random() < 0.06:
            return ANY_KEY
        if command.name.startswith("sort"):
            return ["l1", "l2", "l2", "t1", "digits", "z1"]
        if command.name == "increx":
            return ["number", "number", "s3"]
        return KEYS.get(command.group, self._usual_keys)


def _as_a_producer(command, leaf):
    if command.name == "xadd" and leaf in (Keyword("*"), Placeholder("id")):
        return Placeholder("new-id")
    return Placeholder("producer key") if leaf == Placeholder("key") else leaf


def _as_bytes(word):
    return word if isinstance(word, bytes) else str(word).encode()


def _expires_soon(request):
    return any(
        option.upper() in (b"EX", b"PX") and amount.isdigit() and 0 < int(amount) < 1000
        for option, amount in pairwise(request)
    )


def _claims_beside_history(command, request):
    """Redis drops CLAIM for all the streams after one that is read by id."""
    if command.name != "xreadgroup" or b"CLAIM" not in map(bytes.upper, request):
        return False
    ids = request[len(request) - len(command.keys(request)) :]
    return any(one != b">" == other for one, other in pairwise(ids))


def _is_a_known_difference(command, request):
    """docs/compatibility.md lists these."""
    if _claims_beside_history(command, request):
        return True
    if command.flags & table.BLOCKING:
        return b"1e400" in request or b"1e-400" in request
    if command.name in ("lset", "lindex"):
        return request[2:3] == [b"%d" % (-INT64_MAX - 1)]
    return command.name.startswith("restore") and request[2:3] == [b"%d" % INT64_MAX]
