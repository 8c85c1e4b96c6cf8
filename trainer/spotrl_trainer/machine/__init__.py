"""This host: `/opt/ml`, the user's source and outputs, Ray's node, and the processes' variables."""
