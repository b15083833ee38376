"""ACL users, their permissions, and authentication of clients and cluster members."""
