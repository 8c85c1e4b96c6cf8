"""The engine that trains one agent on plain arrays, with nothing of RLlib's.

To follow an update, read `loops.py` and then the algorithm's file in `algorithms/`.
"""
