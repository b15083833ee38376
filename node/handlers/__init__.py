"""The commands' handlers, which fill the command table as they are imported."""
