"""Whether a server fits, how many do, and why not. Pure functions only."""
