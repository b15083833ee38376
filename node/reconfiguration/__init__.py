"""Changes to the cluster's users and settings."""
