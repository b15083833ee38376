"""Reading what a server answers."""

from slotwise.node.wire.errors import CommandError


def error_of(reply):
    assert isinstance(reply, CommandError), reply
    return reply.message


def fields_of(report):
    return dict(line.split(":", 1) for line in report.decode().split("\r\n") if ":" in line)


def info(run, section="all"):
    return fields_of(run("INFO", section))
