"""What training adds for the catalogue: statistics of the texts, and the graph of the whole corpus."""
