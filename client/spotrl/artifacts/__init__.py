"""Fetches, plays and forwards what a run has made."""
