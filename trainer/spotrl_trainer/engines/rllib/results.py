"""Reads from RLlib's results what is worth a curve, beside the losses."""

import math
import numbers
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ray.rllib.utils import metrics
from ray.tune.result import AUTO_RESULT_KEYS

from spotrl_trainer.engines.rllib.losses import by_policy

_MOST_CUSTOM = 100
_OF_LEARNERS = {"entropy": "entropy", "vf_explained_var": "explained_variance"}
_RLLIBS = {
    *(value for name, value in vars(metrics).items() if name.isupper() and isinstance(value, str)),
    *AUTO_RESULT_KEYS,
    *("agent_episode_return_mean", "module_episode_return_mean", "env_runner_group", "config"),
    *(
        "perf",
        "done",
        "weights_seq_no",
        "connector_pipeline_timer",
        "actor_manager_num_outstanding_async_reqs",
    ),
}


def of_learners(result: dict[str, Any]) -> dict[str, float]:
    found: dict[str, Any] = {}
    for prefix, values in by_policy(result):
        found |= {
            prefix + ours: values[name] for name, ours in _OF_LEARNERS.items() if name in values
        }
        found |= {prefix + "entropy": -values["logps"]} if "logps" in values else {}  # SAC's.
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
