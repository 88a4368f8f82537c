"""Checks, each with a code and a remedy."""
