"""The command table, key specs and argument parsing."""
