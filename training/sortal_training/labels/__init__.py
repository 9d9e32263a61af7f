"""Changes to the set of labels."""
