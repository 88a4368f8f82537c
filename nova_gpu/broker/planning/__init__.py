"""Gathers the claims, calls the planner, and has what it decided recorded."""
