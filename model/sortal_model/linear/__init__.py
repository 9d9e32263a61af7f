"""The linear part."""
