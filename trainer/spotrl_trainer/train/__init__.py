"""The training loop, and the protocol by which it drives an engine."""
