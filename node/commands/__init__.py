"""The command table, and the reading of arguments."""
