"""`python -m benchmarks.late_shares`: what PPO learns if half of each batch is from old weights."""

from collections.abc import Callable
from statistics import fmean, stdev
from types import SimpleNamespace
from typing import Any

import spotrl
from benchmarks.engine_tasks import CARTPOLE
from spotrl_trainer.engines import choice
from spotrl_trainer.envs.results import Result
from spotrl_trainer.rollout.sampler import Plan, Policy, RolloutFragment

_SEEDS, _ITERATIONS, _EPISODES = 20, 12, 16


class _Lagging:
    """Two workers in this process. The second has the weights of `lag` batches ago."""

    def __init__(self, plan: Plan, lag: int) -> None:
        self._workers = [plan.make_worker(n + 1, 2 * (plan.seed or 0) + n) for n in range(2)]
        self._lag = lag
        self._policies: list[Policy] = []

    def sample(self, policy: Policy, steps: int, poll: Callable[[], None]) -> list[RolloutFragment]:
        self._policies = [*self._policies, policy][-1 - self._lag :]
        pairs = zip(self._workers, (policy, self._policies[0]), strict=True)
        return [worker.sample(weights, steps // 2) for worker, weights in pairs]

    def evaluate(self, policy: Policy, episodes: int, poll: Callable[[], None]) -> list[Result]:
        return [result for some in self._workers[0].evaluate(policy, episodes) for result in some]


def _learnt(seed: int, lag: int) -> float:
    overrides = {"seed": seed, "config.num_envs_per_env_runner": 8}
    spec = CARTPOLE | {"stop": {"iterations": _ITERATIONS}, "environment": {"OMP_NUM_THREADS": 1}}
    setup = choice.choose(choice.describe(spotrl.validate(spec, overrides)))
    sampler: Any = _Lagging(setup.plan(), lag)
    observer: Any = SimpleNamespace(while_sampling=tuple, while_learning=tuple, share_done=0)
    engine = setup.engine(sampler)
    for _ in range(_ITERATIONS):
        engine.iterate(observer)
    return fmean(result["episode_return"] for result in engine.evaluate(_EPISODES, observer))


if __name__ == "__main__":
    for lag in (0, 1, 5):
        returns = [_learnt(seed, lag) for seed in range(_SEEDS)]
        print(f"{lag} batches old: {fmean(returns):.0f} ± {stdev(returns) / _SEEDS**0.5:.0f}")
