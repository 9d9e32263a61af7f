"""The job that learns from corrections."""
