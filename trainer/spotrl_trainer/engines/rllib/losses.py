"""Reads the losses from RLlib's results. One that is not finite ends the run."""

import math
import numbers
from collections.abc import Iterator
from typing import Any

from spotrl_contract.protocol.node_files import DIVERGED
from spotrl_trainer.errors import UserError

# Infinite whenever a sure policy gives an action no chance at all, while learning goes on.
_KL = "mean_kl_loss"
_ONLY_POLICY = "default_policy"


def by_policy(result: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each trained policy's values, after a prefix for their names: `policy/`, among several."""
    for policy, values in result.get("learners", {}).items():
        if policy != "__all_modules__" and values.get("num_module_steps_trained"):  # Or all is NaN.
            yield "" if policy == _ONLY_POLICY else f"{policy}/", values


def finite_losses(result: dict[str, Any]) -> dict[str, float]:
    losses = {}
    for prefix, values in by_policy(result):
        excused = (_KL, "total_loss") if values.get(_KL) == math.inf else ()
        for name, value in values.items():
            if name.endswith("loss") and isinstance(value, numbers.Real) and name not in excused:
                losses[prefix + name] = finite(prefix + name, float(value))
    return losses


def finite(name: str, loss: float) -> float:
    if not math.isfinite(loss):
        raise UserError(f"{name} is {loss}; {DIVERGED}, `grad_clip`, or smaller rewards")
    return loss
