"""Environments that live in another process."""
