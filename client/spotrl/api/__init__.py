"""The objects that a user's program holds."""
