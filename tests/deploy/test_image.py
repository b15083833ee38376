"""The image's entry script and default command, run without Docker."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from redis import AuthenticationError, Redis

from slotwise.node.system.folders import explain_unusable
from tests.deploy.containers import ROOT, WORKDIR, Container, published
from tests.support.namespaces import Network
from tests.support.processes import wait_until

DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
# In place of the `slotwise` module, it shows the password that this would get.
PYTHON = f"""#!/bin/sh
[ "$1" = -P ] || exec {shlex.quote(sys.executable)} -S "$@"
echo "${{SLOTWISE_REQUIREPASS:-}}|${{SLOTWISE_PASSWORD:-}}|${{SLOTWISE_PROTECTED_MODE:-}}"
"""


class Script:
    def __init__(self, folder):
        self.secrets = folder / "secrets"
        self._folder = folder
        for name, content in {"python": PYTHON, "uname": '#!/bin/sh\necho "$SERVICE"\n'}.items():
            (folder / name).write_text(content)
            (folder / name).chmod(0o755)

    def run(self, *arguments, service="node1", prefix=(), **variables):
        environment = {f"SLOTWISE_{name.upper()}": value for name, value in variables.items()}
        environment |= {"PATH": f"{self._folder}:{os.environ['PATH']}", "SERVICE": service}
        command = [*prefix, "sh", ROOT / "deploy/entrypoint.sh", *arguments]
        environment["SECRETS_DIR"] = str(self.secrets)
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    def password_of(self, *arguments, **options):
        server, tool, _ = self.run(*arguments, **options).stdout.splitlines()[-1].split("|")
        return server if arguments[0] in ("node", "up") else tool


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path)


def test_a_replaced_password_never_returns_by_itself(script):
    made_up = script.password_of("node")
    assert len(made_up) == 64 and script.password_of("node", service="node2") == made_up
    for service in ("node1", "node2"):
        assert script.password_of("node", service=service, requirepass="first") == "first"
    assert script.password_of("node", requirepass="se cond") == "se cond"
    assert (script.secrets / "password").read_text() == "se cond\n"
    # A container that restarts as it was created, a tool in it, and an `up` without the variable.
    assert script.password_of("node", service="node2", requirepass="first") == "se cond"
    assert script.password_of("status", service="node2", requirepass="first") == "se cond"
    assert script.password_of("node", requirepass="") == "se cond"
    assert script.password_of("node", requirepass="first") == "first"


def test_a_password_is_made_up_only_if_none_is_given(script, tmp_path):
    plain, guarded = tmp_path / "plain.conf", tmp_path / "guarded.conf"
    plain.write_text("maxmemory 1gb\n# requirepass none\n")
    guarded.write_text("maxmemory 1gb\n  RequirePass mine\n")
    made_up = script.password_of("up", "--shards", "2", plain)
    assert len(made_up) == 64
    assert script.password_of("up", "--shards", "2", guarded) == ""
    assert script.password_of("up", "--requirepass", "mine") == ""
    assert script.password_of("up") not in ("", made_up)
    assert script.password_of("up", password="mine") == "mine"


def test_the_password_is_turned_off_only_in_so_many_words(script):
    assert script.run("up", no_password="yes").stdout.endswith("\n||no\n")
    assert "must be yes or no" in script.run("up", no_password="false").stderr
    assert "is given too" in script.run("up", no_password="yes", password="mine").stderr


def test_a_folder_that_cannot_be_written_gets_one_line(script, tmp_path):
    script.secrets.mkdir(0o555)
    # Without its capabilities, root too is bound by permissions.
    prefix = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    user = f"{os.geteuid()}:{os.getegid()}"
    done = script.run("up", prefix=prefix)
    assert (done.returncode, done.stdout) == (1, "")
    in_python = explain_unusable(script.secrets / "new", PermissionError())
    for message in (done.stderr, in_python):
        [line] = message.splitlines()
        assert f"user {user} may not write to {script.secrets}. Run `chown -R {user}`" in line
    node = [*prefix, sys.executable, "-m", "slotwise", "node", "--dir", script.secrets]
    [line] = subprocess.run(node, capture_output=True, text=True).stderr.splitlines()
    assert "chown" in line


@pytest.mark.timeout(120)
def test_one_docker_run_gives_a_working_cluster(tmp_path):
    check, command = map(json.loads, re.findall(r"^ *CMD (.*)", DOCKERFILE, re.MULTILINE))
    assert f"\nWORKDIR {WORKDIR}\n" in DOCKERFILE and f"\nVOLUME {WORKDIR}\n" in DOCKERFILE
    with Network(tmp_path) as network:
        outside, host = network.add("outside"), network.add("container")
        container = Container(host, tmp_path, {}, {WORKDIR: "volume"})
        assert container.execute(*check).returncode == 1
        container.start([*command, "--shards=1", "--replicas=0"])
        wait_until(lambda: "ready:" in container.log.read_text(), "the cluster")
        assert container.execute(*check).stdout == "ready\n"
        how = container.log.read_text().splitlines()[0].partition("docker exec CONTAINER ")[2]
        password = container.execute(*how.split()).stdout.strip()
        with published(outside, ("127.0.0.1", 6379), host, 6379), outside.inside():
            with Redis(password=password) as client:
                assert client.incr("a") == 1
            with Redis(retry=None) as stranger, pytest.raises(AuthenticationError):
                stranger.get("a")
        assert password not in container.log.read_text()
        container.process.terminate()
        assert container.process.wait(60) == 0
    assert list(Path(tmp_path, "volume").glob("*/node-1/manifest"))
