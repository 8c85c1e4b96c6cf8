"""Chooses how many environments a runner steps at once, when the spec does not say.

A call of the policy costs about as much for many observations as for one, so with a cheap
environment nearly all of a runner's time can be saved. With a costly one there is nothing to gain.
"""

import copy
import re
import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import psutil

from spotrl_contract.spec import Spec
from spotrl_trainer import environments

_MOST = 32
_POLICY_CALL_S = 0.001
_POLICY_SHARE = 0.1  # Of a runner's time in the environments; below it, more would gain little.
_LEAST_STEPS_EACH = 32  # In a batch. Shorter pieces would lean too much on the value function.
_MOST_BYTES = 512 * 1024**2  # A quarter of what the leanest machines have for each core.
_MEASURING_S = 0.1


@dataclass(frozen=True)
class Cost:
    step_s: float
    size_bytes: int


def choose(cost: Cost, batch: int, runners: int) -> int:
    envs = 1
    while (
        envs < _MOST
        and envs * cost.step_s * _POLICY_SHARE < _POLICY_CALL_S
        and 2 * envs * cost.size_bytes <= _MOST_BYTES
        and 2 * envs * runners * _LEAST_STEPS_EACH <= batch
    ):
        envs *= 2
    return envs


def expected_runners(spec: Spec, cores_here: int) -> int:
    """Secondaries have not joined yet, so their cores are read from their type: 4 to an xlarge."""

    def cores(group: Any) -> int:
        size = re.search(r"(\d*)xlarge", group.instance_type[0])
        return int(group.ray.num_cpus or (4 * int(size[1] or 1) if size else 2))

    others = sum(group.count * cores(group) for group in spec.secondary)
    return max(spec.primary.count * cores_here - 1, 1) + others


def measure(name: str, config: dict[str, Any]) -> Cost | None:
    """None if two of them cannot live in one process."""
    process = psutil.Process()
    try:
        with ExitStack() as stack:
            for _ in range(2):  # The first also pays for imports and caches.
                before_bytes = process.memory_info().rss
                env = stack.enter_context(environments.make(name, copy.deepcopy(config)))
                env.reset()
            size_bytes, started, steps = (
                process.memory_info().rss - before_bytes,
                time.monotonic(),
                0,
            )
            while (elapsed_s := time.monotonic() - started) < _MEASURING_S:
                steps += 1
                if any(env.step(env.action_space.sample())[2:4]):
                    env.reset()
            return Cost(elapsed_s / steps, size_bytes)
    except Exception:
        return None
