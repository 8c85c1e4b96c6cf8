"""Tries a spec or a stack before real work depends on it."""
