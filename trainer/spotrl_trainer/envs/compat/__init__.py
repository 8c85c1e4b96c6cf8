"""Environments that were written for older libraries."""
