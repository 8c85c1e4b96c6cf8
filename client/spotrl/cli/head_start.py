"""Saves time for a command that trains locally, and runs none of the user's code itself."""

import atexit
import gc

from spotrl_local import launch


def take() -> None:
    launch.ahead()
    atexit.register(gc.freeze)  # A last collection would search all that was imported.
