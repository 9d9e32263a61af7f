"""Words, sentences and dependency trees."""
