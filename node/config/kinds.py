"""The types of settings' values. `parse` raises ValueError with Redis's message."""

import re
from pathlib import Path
from typing import Generic, TypeVar

from slotwise.node.wire.errors import encoded, text
from slotwise.node.wire.inline import quote, split_words
from slotwise.node.wire.numbers import INT64_MAX, parse_int

T = TypeVar("T")

_MEMORY = re.compile(r"(\d{1,20})(|b|k|kb|m|mb|g|gb)", re.IGNORECASE | re.ASCII)
_BARE_WORD = re.compile(r"[!#-&(-~]+")
_UNITS = {"": 1, "b": 1, "k": 10**3, "kb": 2**10, "m": 10**6, "mb": 2**20, "g": 10**9, "gb": 2**30}


class Kind(Generic[T]):
    def parse(self, text: str) -> T:
        raise NotImplementedError

    def update(self, current: T, text: str) -> T:
        """The value after `text` is applied, for kinds that a line changes only in part."""
        return self.parse(text)

    def join(self, words: list[str]) -> str:
        """The text that the words after a setting's name stand for."""
        return " ".join(words)

    def show(self, value: T) -> str:
        return str(value)

    def lines(self, value: T) -> list[str]:
        """What follows the setting's name on each of its lines in a file."""
        return [as_word(self.show(value))]


class Text(Kind[str]):
    def parse(self, text: str) -> str:
        return text

    def join(self, words: list[str]) -> str:
        return _only(words)


class Words(Kind[list[str]]):
    """Separated by spaces."""

    def parse(self, text: str) -> list[str]:
        return text.split()

    def show(self, value: list[str]) -> str:
        return " ".join(value)


class Lines(Kind[list[list[str]]]):
    """Each line adds a list of words."""

    def parse(self, text: str) -> list[list[str]]:
        words = words_of(text)
        return [words] if words else []

    def update(self, current: list[list[str]], text: str) -> list[list[str]]:
        return current + self.parse(text)

    def join(self, words: list[str]) -> str:
        return words[0] if len(words) == 1 else " ".join(map(as_word, words))

    def lines(self, value: list[list[str]]) -> list[str]:
        return [" ".join(map(as_word, words)) for words in value]


class DirectoryPath(Kind[Path]):
    def join(self, words: list[str]) -> str:
        return _only(words)

    def parse(self, text: str) -> Path:
        return Path(text).resolve()


class YesNo(Kind[bool]):
    def parse(self, text: str) -> bool:
        if text.lower() not in ("yes", "no"):
            raise ValueError("argument must be 'yes' or 'no'")
        return text.lower() == "yes"

    def show(self, value: bool) -> str:
        return "yes" if value else "no"


class Choice(Kind[str]):
    def __init__(self, *options: str) -> None:
        self.options = options

    def parse(self, text: str) -> str:
        if text.lower() not in self.options:
            raise ValueError(f"argument(s) must be one of the following: {', '.join(self.options)}")
        return text.lower()


class Integer(Kind[int]):
    def __init__(self, lowest: int = 0, highest: int = INT64_MAX) -> None:
        self.lowest = lowest
        self.highest = highest

    def parse(self, text: str) -> int:
        number = self.read(text)
        if not self.lowest <= number <= self.highest:
            raise ValueError(f"argument must be between {self.lowest} and {self.highest} inclusive")
        return number

    def read(self, text: str) -> int:
        number = parse_int(encoded(text))
        if number is None:
            raise ValueError("argument couldn't be parsed into an integer")
        return number


class PowerOfTwo(Integer):
    def __init__(self, name: str, lowest: int, highest: int) -> None:
        super().__init__(lowest, highest)
        self._name = name

    def parse(self, text: str) -> int:
        number = super().parse(text)
        if number.bit_count() != 1:
            raise ValueError(f"{self._name} must be a power of two")
        return number


class Memory(Integer):
    """Bytes, with an optional unit such as `100mb`."""

    def read(self, text: str) -> int:
        match = _MEMORY.fullmatch(text)
        if match is None:
            raise ValueError("argument must be a memory value")
        return int(match[1]) * _UNITS[match[2].lower()]


class Octal(Integer):
    def read(self, text: str) -> int:
        if not re.fullmatch("[0-7]{1,20}", text):
            raise ValueError("argument couldn't be parsed as an octal number")
        return int(text, 8)

    def show(self, value: int) -> str:
        return f"{value:o}"


def words_of(line: str) -> list[str]:
    words = split_words(encoded(line))
    if words is None:
        raise ValueError("unbalanced quotes")
    return [text(word) for word in words]


def as_word(value: str) -> str:
    """`value` as one word of a line, quoted if need be."""
    return value if _BARE_WORD.fullmatch(value) else text(quote(encoded(value)))


def _only(words: list[str]) -> str:
    # Joined, `requirepass secret # note` would set a password that nobody knows.
    if len(words) != 1:
        raise ValueError("one word is expected: quote spaces, and give comments their own line")
    return words[0]
