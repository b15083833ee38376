"""TLS for clients and between processes. Only `settings` is imported where it is unused."""
