"""The keys of the bucket, and the files that the coordinator, nodes and users write there."""
