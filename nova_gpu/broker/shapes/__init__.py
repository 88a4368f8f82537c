"""Cards that change their shape with demand."""
