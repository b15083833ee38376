"""Push messages: Pub/Sub, keyspace notifications and client-side cache invalidation."""
