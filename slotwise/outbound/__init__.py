"""Takes data out of a running cluster, by the change stream."""
