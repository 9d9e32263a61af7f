"""Labelled examples: from files and corrections, through their store, to a split."""
