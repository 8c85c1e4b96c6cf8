"""From the text of a spec to plain values."""
