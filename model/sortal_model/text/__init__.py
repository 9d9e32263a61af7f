"""From characters to words: cleaning, normalising, tokenizing and languages."""
