"""Process start-up, shutdown and runtime files, shared by the node and the proxy."""
