"""Lending idle desktop slots to batch work, and taking them back."""
