"""Follows the topics for the page."""
