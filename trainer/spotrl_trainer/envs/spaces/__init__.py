"""How the user's observations and actions are encoded for networks."""
