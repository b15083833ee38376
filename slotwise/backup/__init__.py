"""Backups that can be restored to any moment."""
