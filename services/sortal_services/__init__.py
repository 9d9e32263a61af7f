"""What the programs share: settings, messages, Kafka, files, the cache, the store and the pipeline."""
