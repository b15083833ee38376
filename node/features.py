"""Fills the tables of commands and settings, so that engines have every feature."""

import importlib
import pkgutil

import node.commands.data
import node.commands.server
import node.engine.lapses
import node.metrics.settings

for _package in (node.commands.data, node.commands.server):
    for _module in pkgutil.iter_modules(_package.__path__, f"{_package.__name__}."):
        importlib.import_module(_module.name)
