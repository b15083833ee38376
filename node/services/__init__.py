"""The records through which handlers reach a node's or a proxy's services."""
