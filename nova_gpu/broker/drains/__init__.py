"""Emptying a host, and moving servers to make room."""
