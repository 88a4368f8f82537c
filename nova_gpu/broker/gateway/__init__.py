"""What passes between a browser and a desktop."""
