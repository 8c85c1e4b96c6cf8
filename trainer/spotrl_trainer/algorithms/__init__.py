"""Algorithms and networks that RLlib does not ship."""
