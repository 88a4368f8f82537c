"""The hours for which each server held and used its GPUs."""
