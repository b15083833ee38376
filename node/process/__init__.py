"""What a node and a proxy do as processes."""
