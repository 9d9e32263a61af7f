"""What can be trained, as plain data."""
