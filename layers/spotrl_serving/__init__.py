"""Runs an exported model, with NumPy and onnxruntime alone, and none of the user's code."""
