"""A sentence encoder learns from the few examples, and labels unlabelled text for the small parts to learn from."""
