"""What each card is doing, whether it is healthy, and who is told."""
