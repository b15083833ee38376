"""The manual's examples and links. `local/test_users_project.py` runs its pytest examples."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import slotwise
from slotwise import LocalCluster
from slotwise.chaos.scenario import load_file
from slotwise.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# In the order in which they can share a cluster. The other pages' sessions need other machines.
RUNNABLE = ["docs/start.md", "README.md"]
RUNNABLE += [
    f"docs/{name}.md" for name in ("transactions", "member-expiry", "scripting", "security")
]
# These take settings in place of declared options.
SERVERS = ("node", "proxy")


def blocks(page, language=r"\w*"):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.S | re.M)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.skipif(not shutil.which("redis-cli"), reason="needs redis-cli")
def test_the_sessions_print_what_the_pages_show(tmp_path):
    with LocalCluster(relays=False) as cluster:
        port = cluster.proxy.port
        programs = f"""
            redis-cli() {{ command redis-cli -p {port} $([ "$1" = -p ] || echo --no-raw) "$@"; }}
            slotwise() {{ {sys.executable} -m slotwise "$@" --address 127.0.0.1:{port}; }}
        """
        for name in RUNNABLE:
            session = "".join(blocks(ROOT / name, "console"))
            session = re.sub(r"700(\d)", lambda it: str(cluster.nodes[int(it[1])].port), session)
            steps = [step.partition("\n") for step in re.split(r"^\$ ", session, flags=re.M)[1:]]
            assert steps, name
            for command, _, shown in steps:
                done = subprocess.run(
                    ["bash", "-c", programs + command],
                    cwd=tmp_path,
                    env=os.environ | {"PYTHONPATH": str(ROOT)},
                    capture_output=True,
                    text=True,
                )
                pattern = ".*".join(re.escape(" ".join(it.split())) for it in shown.split("..."))
                assert re.fullmatch(pattern, " ".join(done.stdout.split())), (name, done)
                assert not done.stderr, (name, done)


def test_every_command_line_is_accepted():
    text = "".join(block for page in PAGES for block in blocks(page)).replace("\\\n", "")
    lines = re.findall(r"(?:^ *|\$ |-- |exec \w+ )slotwise ([^<>\n]*)", text, re.M)
    commands = [shlex.split(line, comments=True) for line in lines]
    assert len(commands) > 30
    for words in commands:
        if words[0] not in SERVERS:
            app.parse_args(words, exit_on_error=False)


def test_the_scenario_loads(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "failures.py").write_text("".join(blocks(ROOT / "docs/chaos.md", "python")))
    assert list(load_file(tmp_path / "failures.py")) == ["two-power-cuts"]


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if path.startswith("../slotwise/"):  # The compiled suite has it only as installed.
                target = Path(slotwise.__file__).parent / path
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []
