"""Real Apache Kafka and Redis on loopback, for trying sortal out and for its tests."""
