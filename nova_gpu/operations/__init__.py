"""What the commands do to a cloud or a machine."""
