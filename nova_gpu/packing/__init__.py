"""Which card and host a server should get. Pure functions only."""
