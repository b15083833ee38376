"""Parses the `usage` grammar of the command table."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass

_TOKEN = re.compile(r"\.\.\.|[][<>|]|[^][<>|\s.]+")
_CLOSERS = {"[": "]", "<": ">"}


@dataclass(frozen=True)
class Keyword:
    """Sent as it stands: NX, or a sign such as `*`."""

    word: str


@dataclass(frozen=True)
class Placeholder:
    name: str


@dataclass(frozen=True)
class Sequence:
    items: tuple[Term, ...]


@dataclass(frozen=True)
class OneOf:
    choices: tuple[Term, ...]


@dataclass(frozen=True)
class Maybe:
    item: Term


@dataclass(frozen=True)
class Repeated:
    """Once or more."""

    item: Term


Term = Keyword | Placeholder | Sequence | OneOf | Maybe | Repeated


def parse_syntax(syntax: str) -> tuple[Term, ...]:
    """The terms of a `Command.syntax`, in order. Raises ValueError if it is malformed."""
    tokens = deque(_TOKEN.findall(syntax))
    terms = _sequence(tokens)
    if tokens:
        raise ValueError(f"unexpected {tokens[0]} in {syntax}")
    return terms


def _sequence(tokens: deque[str]) -> tuple[Term, ...]:
    terms: list[Term] = []
    while tokens and tokens[0] not in "]>|":
        token = tokens.popleft()
        if token in _CLOSERS:
            inner = _choices(tokens, _CLOSERS[token])
            terms.append(Maybe(inner) if token == "[" else inner)
        elif token != "...":
            terms.append(Placeholder(token) if token[0].islower() else Keyword(token))
        elif terms:
            last = terms.pop()
            terms.append(Maybe(Repeated(last.item)) if isinstance(last, Maybe) else Repeated(last))
        else:
            raise ValueError("nothing comes before ...")
    return tuple(terms)


def _choices(tokens: deque[str], closer: str) -> Term:
    choices: list[Term] = []
    separator = "|"
    while separator == "|":
        terms = _sequence(tokens)
        separator = tokens.popleft() if tokens else ""
        if not terms or separator not in ("|", closer):
            raise ValueError(f"expected a term and then {closer}")
        choices.append(terms[0] if len(terms) == 1 else Sequence(terms))
    return choices[0] if len(choices) == 1 else OneOf(tuple(choices))
