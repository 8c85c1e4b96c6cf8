"""The decisions about one run."""
