"""When a head saves, what it saves, and how that reaches the bucket and comes back."""
