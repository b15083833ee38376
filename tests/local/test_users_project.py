"""The fixture, as a project with its own `cluster`, `node` and `proxy` modules meets it."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PLUGIN = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"]

OWN_TESTS = """
import sys

import cluster, node, proxy

LOADED_AT_START = set(sys.modules)


def test_starting_pytest_loads_next_to_nothing():
    ours = {name for name in LOADED_AT_START if name.startswith("slotwise")}
    assert ours == {"slotwise", "slotwise.pytest_plugin"}
    assert not {"redis", "trio"} & LOADED_AT_START


def test_the_modules_are_the_projects():
    assert [sys.modules[name].OWNER for name in ("cluster", "node", "proxy")] == ["user"] * 3


def test_no_fixture_has_a_common_name():
    import slotwise.pytest_plugin as plugin

    is_fixture = type(plugin.slotwise_cluster)
    names = [name for name, value in vars(plugin).items() if isinstance(value, is_fixture)]
    assert names == ["slotwise_cluster", "slotwise_experiment"]
"""


def test_the_manuals_examples_pass(tmp_path):
    for name in ("cluster", "node", "proxy"):
        (tmp_path / f"{name}.py").write_text("OWNER = 'user'\n")
    (tmp_path / "test_a_project.py").write_text(OWN_TESTS)
    pages = (ROOT / "README.md").read_text() + (ROOT / "docs/testing.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", pages, re.S)
    (tmp_path / "test_examples.py").write_text("\n".join(examples))
    environment = os.environ | {
        "PYTHONPATH": f"{tmp_path}:{ROOT}",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    options = ["-q", "--strict-markers", "-p", PLUGIN["slotwise"], f"--basetemp={tmp_path}/temp"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "7 passed" in done.stdout
