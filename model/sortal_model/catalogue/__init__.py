"""Published systems as recipes: their parts as plain data, and the graphs that they read. No torch here."""
