"""Encoders and word vectors that others have trained."""
