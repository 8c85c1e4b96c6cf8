"""Reads the losses from RLlib's results, and ends a run whose updates have stopped making sense."""

import math
import numbers
from typing import Any

from spotrl_trainer.tasks import UserError

# RLlib zeroes a bad gradient and trains on, so one bad iteration is no reason to end a run.
_MOST_BAD_IN_A_ROW = 10
# Infinite whenever a sure policy gives an action no chance at all, while learning goes on.
_KL = "mean_kl_loss"


class Losses:
    def __init__(self) -> None:
        self._bad_in_a_row = 0

    def read(self, result: dict[str, Any]) -> dict[str, float]:
        """The finite ones, since JSON has no others."""
        found: dict[str, float] = {}
        bad: dict[str, float] = {}
        for values in result.get("learners", {}).values():
            if not values.get("num_module_steps_trained"):  # RLlib reports NaN for none.
                continue
            excused = () if math.isfinite(values.get(_KL, 0)) else (_KL, "total_loss")
            for name, value in values.items():
                if name.endswith("loss") and isinstance(value, numbers.Real):
                    if math.isfinite(value):
                        found[name] = float(value)
                    elif name not in excused:
                        bad[name] = float(value)
        if found or bad:
            self._bad_in_a_row = self._bad_in_a_row + 1 if bad else 0
        if self._bad_in_a_row >= _MOST_BAD_IN_A_ROW:
            which = ", ".join(f"{name} is {value}" for name, value in bad.items())
            raise UserError(
                f"{which}, and losses have not been finite for {self._bad_in_a_row} iterations; "
                "try a lower `lr`, `grad_clip`, or smaller rewards"
            )
        return found
