"""An HTTP port for Prometheus and health checks."""
