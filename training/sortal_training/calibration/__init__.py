"""Turns a model's outputs into confidence that can be believed."""
