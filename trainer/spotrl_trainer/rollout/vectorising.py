"""Chooses how many environments a runner steps at once, when the spec does not say.

A call of the policy costs about as much for many observations as for one, so with a cheap
environment nearly all of a runner's time can be saved. With a costly one there is nothing to gain,
unless it is a simulator that leaves the core idle.
"""

import copy
import math
import random
import re
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
from gymnasium.utils.env_checker import data_equivalence

from spotrl_contract.spec.schema.model import Spec
from spotrl_trainer.envs import agents, making
from spotrl_trainer.envs.one_agent import AsOneAgent

_MOST, _MOST_IN_A_VECTOR = 32, 1024
_POLICY_CALL_S = 0.001
_POLICY_SHARE = 0.1  # Of a runner's time in the environments; below it, more would gain little.
# In a batch. Shorter fragments lean too much on the value function: see docs/performance.md.
_LEAST_STEPS_PER_ENV = 128
_MOST_BYTES = 512 * 1024**2  # A quarter of what the leanest machines have for each core.
_MEASURING_S, _ENOUGH_STEPS = 0.1, 1000
_MEASURING_SIMULATOR_S = 2  # Processor time is counted in hundredths of a second.
_COMPARED_STEPS = 20


@dataclass(frozen=True)
class Cost:
    step_s: float
    size_bytes: int
    busy_share: float = 1  # Of a step's time, in which it needs a core.
    is_vector: bool = False


def choose(cost: Cost, batch: int, runners: int, least_steps: int = _LEAST_STEPS_PER_ENV) -> int:
    envs = 1
    while (
        envs < (_MOST_IN_A_VECTOR if cost.is_vector else _MOST)
        and (
            cost.is_vector
            or envs * cost.step_s * _POLICY_SHARE < _POLICY_CALL_S
            or 2 * envs * cost.busy_share <= 1
        )
        and 2 * envs * cost.size_bytes <= _MOST_BYTES
        and 2 * envs * runners * least_steps <= batch
    ):
        envs *= 2
    return envs


def expected_runners(spec: Spec, cores_here: int) -> int:
    """Secondaries have not joined yet, so their cores are read from their type: 4 to an xlarge."""

    def cores(group: Any) -> int:
        size = re.search(r"(\d*)xlarge", group.instance_type[0])
        return int(group.ray.num_cpus or (4 * int(size[1] or 1) if size else 2))

    others = sum(group.count * cores(group) for group in spec.secondary)
    return others if spec.head_only_learns else others + spec.primary.count * cores_here


def measure(make_env: Callable[[], making.Env]) -> Cost | None:
    """None unless two of them can live in one process without disturbing each other."""
    try:
        with ExitStack() as stack:
            envs = []
            for _ in range(2):  # The first also pays for imports and caches.
                before_bytes = _memory_bytes()
                envs.append(_steppable(stack.enter_context(closing(make_env()))))
                envs[-1].reset()
            size_bytes = _memory_bytes() - before_bytes
            steps, elapsed_s = _step_for(envs[1], _MEASURING_S, _ENOUGH_STEPS)
            steps_compared = min(steps, _COMPARED_STEPS)
            alone = _trajectory(envs[0], None, steps_compared)
            together = _trajectory(envs[0], envs[1], steps_compared)
            is_vector = bool(getattr(envs[0], "vector", None))
            cost = Cost(elapsed_s / steps, size_bytes, is_vector=is_vector)
            # EnvPool takes no seed at a reset, and a vector's parts are independent by design.
            return cost if is_vector or data_equivalence(alone, together) else None
    except Exception:
        return None


def measure_simulator(make_env: Callable[[], making.Env]) -> Cost:
    with closing(make_env()) as made:
        (env := _steppable(made)).reset()
        before_s = _busy_s()
        steps, elapsed_s = _step_for(env, _MEASURING_SIMULATOR_S)
        size_bytes = _memory_bytes() - psutil.Process().memory_info().rss
        return Cost(elapsed_s / steps, size_bytes, (_busy_s() - before_s) / elapsed_s)


def _steppable(env: Any) -> Any:
    return AsOneAgent(env) if isinstance(env, agents.Agents) else env


def _process_tree() -> list[psutil.Process]:
    """A simulator may live in a process of its own."""
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def _memory_bytes() -> int:
    return sum(process.memory_info().rss for process in _process_tree())


def _busy_s() -> float:
    return sum(sum(process.cpu_times()[:4]) for process in _process_tree())


def _step(env: making.Env) -> Any:
    result = copy.deepcopy(env.step(env.action_space.sample())[:4])
    if any(result[2:]):
        env.reset()
    return result


def _step_for(env: making.Env, longest_s: float, most_steps: float = math.inf) -> tuple[int, float]:
    """How many steps it took, and in how many seconds."""
    started, steps = time.monotonic(), 0
    while (elapsed_s := time.monotonic() - started) < longest_s and steps < most_steps:
        steps += 1
        _step(env)
    return steps, elapsed_s


def _trajectory(env: making.Env, other: making.Env | None, steps: int) -> tuple[Any, ...]:
    """Sharing the global random numbers does no harm, so they are set anew for each step."""
    states, results = (np.random.get_state(), random.getstate()), []
    for step in range(steps + 1):
        if other:
            _step(other)
        for seed in (np.random.seed, random.seed, env.action_space.seed):
            seed(step)
        results.append(_step(env) if step else copy.deepcopy(env.reset(seed=0)[0]))
    np.random.set_state(states[0])
    random.setstate(states[1])
    return tuple(results)
