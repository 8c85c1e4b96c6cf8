"""Reading and writing the bucket."""
