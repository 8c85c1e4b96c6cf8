"""When the head saves."""

import time

from spotrl_contract.spec.model import Checkpointing

_AUTO_S = 10
_AUTO_SHARE = 0.01  # Of the training time, spent on saving.


class Schedule:
    def __init__(self, settings: Checkpointing) -> None:
        self._settings = settings
        self.saved(0, cost_s=0)

    def due(self, iteration: int, iteration_s: float) -> bool:
        if every := self._settings.iterations:
            return iteration - self.saved_iteration >= every
        unsaved_s = time.monotonic() - self._saved_at
        if interval := self._settings.interval:
            return unsaved_s >= interval.total_seconds()
        # Saves now if one more iteration would put more than the limit at risk.
        return unsaved_s + iteration_s >= _AUTO_S and unsaved_s * _AUTO_SHARE >= self._cost_s

    def saved(self, iteration: int, cost_s: float) -> None:
        self.saved_iteration = iteration
        self._saved_at = time.monotonic()
        self._cost_s = cost_s
