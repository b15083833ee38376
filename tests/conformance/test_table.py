"""The command table against Redis's own."""

import re
from pathlib import Path

import pytest

from slotwise.node.commands import table
from tests.conformance.scope import NOT_GENERATED, NOT_IN_REDIS, is_named
from tests.support.local import LocalNode

MANUAL = Path(__file__).parents[2] / "docs" / "commands.md"
FACTS = ["arity", "flags", "first key", "last key", "key step", "categories", "tips", "key specs"]


@pytest.fixture(scope="module")
def redis(shared_redis):
    with shared_redis.connect() as connection:
        connection("HELLO 3")
        yield connection


def described(connection):
    entries = connection("COMMAND")
    entries += [subcommand for entry in entries for subcommand in entry[9]]
    for entry in entries:
        for spec in entry[8]:
            spec.pop(b"notes", None)
    return {entry[0]: dict(zip(FACTS, entry[1:9], strict=True)) for entry in entries}


def documented(docs):
    for name, doc in docs.items():
        yield name, doc
        yield from documented(doc.get(b"subcommands", {}))


def test_commands_are_described_as_redis_describes_them(redis):
    run = LocalNode().connect()
    run("HELLO 3")
    theirs = described(redis)
    differences = [
        (name, fact, value, theirs.get(name, {}).get(fact))
        for name, facts in described(run).items()
        for fact, value in facts.items()
        if not is_named(table.named(name), NOT_IN_REDIS) and value != theirs.get(name, {}).get(fact)
    ]
    assert differences == []


def test_no_core_command_of_redis_is_missing_but_what_the_manual_names(redis):
    section = MANUAL.read_text().split("## What is absent")[1].split("\n## ")[0]
    first_column = " ".join(re.findall(r"(?m)^\|(.+?)\|", section))
    absent = {name.lower().replace(" ", "|") for name in re.findall("`(.+?)`", first_column)}
    missing = [
        name.decode()
        for name, doc in documented(redis("COMMAND DOCS"))
        if doc[b"group"] != b"module" and table.named(name) is None
    ]
    assert sorted(set(missing) - absent) == []
    assert [name for name in absent if table.named(name.encode())] == []


def keywords(arguments):
    for argument in arguments:
        if b"token" in argument:
            yield argument[b"token"].decode().upper()
        yield from keywords(argument.get(b"arguments", []))


def test_no_keyword_of_redis_is_missing(redis):
    missing = [
        (name, keyword)
        for name, doc in documented(redis("COMMAND DOCS"))
        if (command := table.named(name))
        for keyword in keywords(doc.get(b"arguments", []))
        if keyword not in re.split(r"[][<>| ]+", command.syntax)
    ]
    # It is taken, as an older word for REPLICA.
    assert missing == [(b"client|kill", "SLAVE")]


def test_the_version_is_that_of_redis_wherever_it_shows(redis):
    def versions(run):
        in_lua = run("EVAL", "return {redis.REDIS_VERSION, redis.REDIS_VERSION_NUM / 256}", 0)
        in_info = re.search(rb"redis_version:(\S+)", run("INFO server"))[1]
        names = [run("HELLO 3")[b"version"], in_info, in_lua[0]]
        return [name.rpartition(b".")[0] for name in names], in_lua[1]

    assert versions(LocalNode().connect()) == versions(redis)


def test_what_is_called_our_own_is_not_in_redis(redis):
    assert not any(redis("COMMAND", "INFO", *NOT_IN_REDIS.split()))


def test_what_is_left_out_of_the_generated_tests_is_a_command(redis):
    assert all(redis("COMMAND", "INFO", *" ".join(NOT_GENERATED.values()).split()))
