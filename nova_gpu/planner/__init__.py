"""Who gets the GPUs: claims, the inventory, and the plan that weighs them. Pure functions only."""
