"""Has a Gymnasium vector of environments take its steps in threads, for simulators that wait."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from gymnasium.vector.utils import iterate


class _Ahead:
    """Begins an environment's step before the vector, which goes one by one, asks for it."""

    def __init__(self, env: Any, threads: ThreadPoolExecutor) -> None:
        self._threads = threads
        self._step, self._reset = env.step, env.reset
        self._begun: Future[Any] | None = None
        self._has_ended = False
        env.step, env.reset = self._take_step, self._take_reset

    def begin(self, action: Any) -> None:
        """The vector spends the step after an episode's last on a reset."""
        submit = self._threads.submit
        self._begun = submit(self._reset) if self._has_ended else submit(self._step, action)

    def _take_step(self, _: Any) -> Any:
        assert self._begun
        result, self._begun = self._begun.result(), None
        self._has_ended = any(result[2:4])
        return result

    def _take_reset(self, **options: Any) -> Any:
        begun, self._begun, self._has_ended = self._begun, None, False
        return begun.result() if begun else self._reset(**options)


def apply(vector: Any) -> None:
    threads, step = ThreadPoolExecutor(vector.num_envs), vector.step
    envs = [_Ahead(env, threads) for env in vector.envs]

    def step_all(actions: Any) -> Any:
        for env, action in zip(envs, iterate(vector.action_space, actions), strict=True):
            env.begin(action)
        return step(actions)

    vector.step = step_all
