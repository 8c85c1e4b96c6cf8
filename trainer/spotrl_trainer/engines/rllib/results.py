"""Reads from RLlib's results the losses, and what else is worth a curve."""

import math
import numbers
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ray.rllib.utils import metrics
from ray.tune.result import AUTO_RESULT_KEYS

from spotrl_trainer.engines.weights import ONLY_POLICY, finite_loss

# Infinite whenever the policy gives an action zero probability, while learning goes on.
_KL = "mean_kl_loss"
_MOST_CUSTOM = 100
_OF_LEARNERS = {"entropy": "entropy", "vf_explained_var": "explained_variance"}
_RLLIBS = {
    *(value for name, value in vars(metrics).items() if name.isupper() and isinstance(value, str)),
    *AUTO_RESULT_KEYS,
    "actor_manager_num_outstanding_async_reqs",
    "agent_episode_return_mean",
    "config",
    "connector_pipeline_timer",
    "done",
    "env_runner_group",
    "module_episode_return_mean",
    "perf",
    "weights_seq_no",
}


def _by_policy(result: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each trained policy's values, after a prefix for their names: `policy/`, among several."""
    for policy, values in result.get("learners", {}).items():
        if policy != "__all_modules__" and values.get("num_module_steps_trained"):  # Or all is NaN.
            yield "" if policy == ONLY_POLICY else f"{policy}/", values


def finite_losses(result: dict[str, Any]) -> dict[str, float]:
    """A loss that is not finite ends the run."""
    losses = {}
    for prefix, values in _by_policy(result):
        excused = (_KL, "total_loss") if values.get(_KL) == math.inf else ()
        for name, value in values.items():
            if name.endswith("loss") and isinstance(value, numbers.Real) and name not in excused:
                losses[prefix + name] = finite_loss(prefix + name, float(value))
    return losses


def of_learners(result: dict[str, Any]) -> dict[str, float]:
    found: dict[str, Any] = {}
    for prefix, values in _by_policy(result):
        found |= {
            prefix + ours: values[name] for name, ours in _OF_LEARNERS.items() if name in values
        }
        if "logps" in values:  # SAC's.
            found[prefix + "entropy"] = -values["logps"]
    return dict(_numbers(found))


def custom(result: dict[str, Any]) -> dict[str, float]:
    """Whatever the user's code has logged, or added to the result."""
    both = {**result.get("env_runners", {}), **result}
    own = {k: v for k, v in both.items() if str(k).removesuffix("_throughput") not in _RLLIBS}
    return dict(islice(_numbers(own), _MOST_CUSTOM))


def _numbers(values: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{name}/")
        elif isinstance(value, numbers.Real) and math.isfinite(value):
            yield f"{prefix}{name}"[:200], float(value)
