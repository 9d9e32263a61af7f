"""Scores versions, and compares recipes."""
