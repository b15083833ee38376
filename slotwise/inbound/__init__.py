"""`slotwise import`: data from Redis's files, or from a running Redis."""
