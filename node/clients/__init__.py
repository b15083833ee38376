"""Client management: buffer limits, timeouts, CLIENT PAUSE and CLIENT LIST's fields."""
