"""Chooses the algorithm, and the settings that a spec leaves unset. Never from a name.

`probe.py` measures the environment, and `recipes.py` turns that and the budget into settings.
"""
