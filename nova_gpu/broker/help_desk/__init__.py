"""What a help desk can find out about, and do to, the desktop of someone else."""
