"""The ways out for readings and health."""
