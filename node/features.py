"""Fills the tables of commands and settings, so that engines have every feature."""

import importlib
import pkgutil

import slotwise.node.commands.data
import slotwise.node.commands.server
import slotwise.node.engine.lapses
import slotwise.node.metrics.settings

for _package in (slotwise.node.commands.data, slotwise.node.commands.server):
    for _module in pkgutil.iter_modules(_package.__path__, f"{_package.__name__}."):
        importlib.import_module(_module.name)
