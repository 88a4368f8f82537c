"""What the pools and the harvest servers should get. Pure functions only."""
