"""Plays a model or a policy in the user's environment."""
