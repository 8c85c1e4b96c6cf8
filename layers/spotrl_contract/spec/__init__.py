"""What a user asks for: reading a spec, and checking it."""
