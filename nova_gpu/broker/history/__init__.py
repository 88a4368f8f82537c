"""Use, waits and refusals over time."""
