"""Runs a version over a batch of texts, without torch."""
