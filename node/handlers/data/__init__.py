"""Commands on keys. These are compiled."""
