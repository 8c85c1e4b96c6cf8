"""What a search tries, and how its trials are ranked."""
