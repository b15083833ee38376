"""What the node needs of the operating system and of its own loop."""
