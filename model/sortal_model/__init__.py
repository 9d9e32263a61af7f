"""Text in, calibrated scores out. Knows nothing of Kafka or Redis."""
