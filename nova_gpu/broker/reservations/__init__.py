"""GPUs that are booked for a project, and the line of those who wait for one."""
