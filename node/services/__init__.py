"""What a node and a proxy are built of, as their handlers see it."""
