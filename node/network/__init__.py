"""Listening and dialling: TLS, and the bus between nodes."""
