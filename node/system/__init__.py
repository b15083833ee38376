"""Low-level services: files, the scheduler, log throttling and start-up errors."""
