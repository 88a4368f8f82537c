"""What brings the planned and the asked-for about in Nova, one call at a time."""
