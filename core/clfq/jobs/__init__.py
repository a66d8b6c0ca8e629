"""Job records, the one writer that changes them, and their way to a worker."""
