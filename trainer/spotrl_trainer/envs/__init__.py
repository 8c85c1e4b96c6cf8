"""Makes the user's environment, and adapts and encodes it."""
