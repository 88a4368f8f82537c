"""Changes what a card serves, on its host."""
