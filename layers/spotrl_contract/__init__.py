"""What the coordinator, the trainer and the client agree on: the spec, the keys and the files."""
