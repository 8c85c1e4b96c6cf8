"""The export task: a checkpoint goes in, and models that match the trained policy come out."""
