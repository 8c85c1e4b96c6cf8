"""One file for each algorithm. Its `loss` is the whole of what it learns."""
