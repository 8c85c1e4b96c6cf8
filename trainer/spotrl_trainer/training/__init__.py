"""A head's time in an epoch, and the loop that drives an engine through it."""
