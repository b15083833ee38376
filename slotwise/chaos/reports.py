"""The files of a report, and the settings that it shows."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from slotwise.chaos.page import render
from slotwise.chaos.result import Report
from slotwise.local.config_file import declare_settings
from slotwise.node.config.settings import find_setting
from slotwise.node.config.sources import ENVIRONMENT_PREFIX

PAGE = "report.html"

_SECRET_WORDS = ("pass", "secret", "auth", "user")


def write_report(report: Report, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    (out / "report.json").write_text(json.dumps(asdict(report)) + "\n")
    (out / PAGE).write_text(render(report), encoding="utf-8", errors="replace")


def without_secrets(settings: dict[str, str]) -> dict[str, str]:
    return {
        name: "(hidden)" if any(word in name.lower() for word in _SECRET_WORDS) else value
        for name, value in settings.items()
    }


def with_environment(settings: dict[str, str]) -> dict[str, str]:
    """Adds the settings that the nodes will take from the environment."""
    declare_settings()
    inherited = {
        variable.removeprefix(ENVIRONMENT_PREFIX).lower().replace("_", "-"): value
        for variable, value in os.environ.items()
        if variable.startswith(ENVIRONMENT_PREFIX)
    }
    return {name: value for name, value in inherited.items() if find_setting(name)} | settings
