"""From the parts' outputs to labels, confidence and review."""
