"""The format in which a trained model is stored."""
