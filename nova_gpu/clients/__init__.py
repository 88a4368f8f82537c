"""Clients of OpenStack's services and of the broker."""
