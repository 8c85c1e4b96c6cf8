"""Reads the losses from RLlib's results. One that is not finite ends the run."""

import math
import numbers
from collections.abc import Iterator
from typing import Any

from spotrl_trainer.engines.weights import ONLY_POLICY, finite_loss

# Infinite whenever a sure policy gives an action no chance at all, while learning goes on.
_KL = "mean_kl_loss"


def by_policy(result: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each trained policy's values, after a prefix for their names: `policy/`, among several."""
    for policy, values in result.get("learners", {}).items():
        if policy != "__all_modules__" and values.get("num_module_steps_trained"):  # Or all is NaN.
            yield "" if policy == ONLY_POLICY else f"{policy}/", values


def finite_losses(result: dict[str, Any]) -> dict[str, float]:
    losses = {}
    for prefix, values in by_policy(result):
        excused = (_KL, "total_loss") if values.get(_KL) == math.inf else ()
        for name, value in values.items():
            if name.endswith("loss") and isinstance(value, numbers.Real) and name not in excused:
                losses[prefix + name] = finite_loss(prefix + name, float(value))
    return losses
