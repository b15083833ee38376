"""The control plane: the cluster map, and the Raft that agrees on it.

Nothing here touches a socket, a clock or a file. Start with `map`, then `control`.
"""
