"""The commands that take the proxy more than forwarding. `catalogue` lists the modules."""
