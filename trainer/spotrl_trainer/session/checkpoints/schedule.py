"""When the head saves."""

import time

from spotrl_contract.protocol.node_files import Progress
from spotrl_contract.protocol.search import tenths
from spotrl_contract.spec.schema.sections import Checkpointing, Stop

_AUTO_S = 10
_AUTO_SHARE = 0.01  # Of the training time, spent on saving.


class Schedule:
    def __init__(self, settings: Checkpointing, whole: Stop | None = None) -> None:
        """A trial also saves at each tenth of the `whole`, so that all are scored alike."""
        self._settings = settings
        self.whole = whole
        self.saved(Progress(), cost_s=0)

    def due(self, progress: Progress, iteration_s: float) -> bool:
        if tenths(progress, self.whole) > self._saved_tenths:
            return True
        if every := self._settings.iterations:
            return progress.iteration - self.saved_iteration >= every
        unsaved_s = time.monotonic() - self._saved_at
        if interval := self._settings.interval:
            return unsaved_s >= interval.total_seconds()
        # Saves now if one more iteration would put more than the limit at risk.
        return unsaved_s + iteration_s >= _AUTO_S and unsaved_s * _AUTO_SHARE >= self._cost_s

    def saved(self, progress: Progress, cost_s: float) -> None:
        self.saved_iteration = progress.iteration
        self._saved_tenths = tenths(progress, self.whole)
        self._saved_at = time.monotonic()
        self._cost_s = cost_s
