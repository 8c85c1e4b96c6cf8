"""The decisions about a search."""
