"""The change stream: a snapshot of the whole cluster, and then its committed changes.

`exports` and `feed` are a node's side. The other modules are the reader's, and do no I/O."""
