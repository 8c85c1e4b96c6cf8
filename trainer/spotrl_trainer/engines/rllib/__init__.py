"""The engine that trains with RLlib's own algorithms."""
