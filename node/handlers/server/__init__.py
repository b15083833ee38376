"""Commands about connections, the server and the cluster. These are interpreted."""
