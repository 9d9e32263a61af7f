"""The parse cache."""
