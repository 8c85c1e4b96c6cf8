"""A head's time in one epoch: restore, heartbeat, metrics and checkpoints."""
