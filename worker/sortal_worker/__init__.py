"""Serves the stream: documents in, results and dead letters out."""
