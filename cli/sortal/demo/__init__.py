"""`sortal demo`, and its example tickets."""
