"""From labelled examples to a model version."""
