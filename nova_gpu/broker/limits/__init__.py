"""The ends that reservations and operators' rules give to users' servers."""
