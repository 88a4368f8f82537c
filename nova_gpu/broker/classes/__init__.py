"""Classes: a pool's bookings, and who attends them."""
