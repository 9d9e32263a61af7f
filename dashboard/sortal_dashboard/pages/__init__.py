"""What each page asks for, as JSON."""
