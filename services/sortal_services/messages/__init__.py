"""The records of the topics, and how they are decoded."""
