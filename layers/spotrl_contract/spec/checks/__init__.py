"""What can be wrong with a spec beyond the type of one key."""
