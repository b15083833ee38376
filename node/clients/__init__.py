"""What applies to connections as such: limits, pauses and descriptions."""
