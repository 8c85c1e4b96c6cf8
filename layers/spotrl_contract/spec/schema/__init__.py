"""The spec's keys and their types."""
