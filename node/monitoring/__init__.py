"""What INFO, LATENCY, SLOWLOG and MONITOR show."""
