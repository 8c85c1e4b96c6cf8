"""Trains with one of RLlib's algorithms, which sees the whole cluster as one local env runner."""

import threading
from collections.abc import Iterable, Set
from typing import Any

import ray
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils import force_list
from torch.optim.optimizer import register_optimizer_step_post_hook

from spotrl_trainer import serialization
from spotrl_trainer.engines import weights
from spotrl_trainer.engines.rllib import callbacks, curriculum, replay, results, state
from spotrl_trainer.engines.rllib.worker import Episodes
from spotrl_trainer.engines.setup import Setup
from spotrl_trainer.envs.normalize import rewards
from spotrl_trainer.envs.normalize.observation_filter import RunningMeanStd
from spotrl_trainer.envs.results import Result
from spotrl_trainer.errors import MisfitError
from spotrl_trainer.rollout.sampler import OutOfTime, Policy, Sampler
from spotrl_trainer.session.checkpoints.files import State
from spotrl_trainer.train.engine import About, Measures, Observer


class RLlibEngine:
    def __init__(self, setup: Setup, config: Any, sampler: Sampler) -> None:
        config = config.copy(copy_frozen=False)
        users = [kind for kind in force_list(config.callbacks_class) if kind is not RLlibCallback]
        self.algorithm = config.callbacks([callbacks.First, *users]).build_algo()
        self._first: callbacks.First = self.algorithm.callbacks[0]
        self._sampler = sampler
        self._buffer = self.algorithm.local_replay_buffer
        self._observer: Observer | None = None
        self._task = setup.task
        self._return_rms = RunningMeanStd()
        self._results: list[Result] = []  # Of this iteration.
        self._missing_steps = 0  # That the buffer needs before the next update.
        self._replay_sampler = replay.ReplaySampler(
            self.algorithm, setup.policy_of, lambda: self._return_rms
        )
        self.algorithm.env_runner.sample_through(self._fetch)
        state.prepare(self.algorithm)
        self.about = About(
            name="rllib",
            version=ray.__version__,
            format=serialization.PICKLE,
            spaces=setup.task.spaces(setup.encodings.values()),
            notes=setup.notes,
            choices=setup.task.choices,
            envs_per_runner=config.num_envs_per_env_runner,
            recent_episodes=config.metrics_num_episodes_for_smoothing,
            replay_capacity=0 if self._buffer is None else self._buffer.capacity,
        )

    def iterate(self, observer: Observer) -> Measures:
        def after_update(*_: Any) -> None:
            if threading.current_thread() is threading.main_thread():
                observer.while_learning()

        self._observer, self._results = observer, []
        self._first.recent = lambda: observer.recent(self._results)
        try:
            with register_optimizer_step_post_hook(after_update):
                result = self.algorithm.train()
        except OutOfTime:
            group = self.algorithm.env_runner_group
            group.sync_weights(None, self.algorithm.learner_group, inference_only=True)
            return {"losses": {}}
        return {
            "losses": results.finite_losses(result),
            "learner": results.of_learners(result),
            "custom": results.custom(result),
        }

    def evaluate(self, episodes: int, observer: Observer) -> list[Result]:
        return self._sampler.evaluate(self.policy(), episodes, observer.while_sampling)

    def policy(self) -> Policy:
        return dict(self.algorithm.env_runner.get_state()) | self._task.stamp

    def save(self) -> State:
        return {
            **state.capture(self.algorithm),
            **self._task.stamp,
            **self.for_runners(),
            **self._task.for_warm_starts,
            "priorities": replay.priorities(self._buffer),
            "callbacks": callbacks.save(self.algorithm),
        }

    def restore(self, saved: State, chunks: Iterable[Any | None], changed: Set[str]) -> None:
        weights.require_same_acting(saved, self._task.acting, MisfitError)
        state.restore(self.algorithm, saved, changed)
        self._return_rms = RunningMeanStd(**saved.get(rewards.KEY, {}))
        restored = replay.refill(self._buffer, map(self._replay_sampler.raw_episodes, chunks))
        replay.set_priorities(self._buffer, saved.get("priorities", {}))
        if self._buffer is not None:
            warm_up = getattr(self.algorithm.config, "num_steps_sampled_before_learning_starts", 0)
            sampled = self.algorithm.env_runner.num_env_steps_sampled_lifetime
            self._missing_steps = max(min(warm_up, sampled, self._buffer.capacity) - restored, 0)
        if "callbacks" in saved:  # Format 1 has neither.
            callbacks.restore(self.algorithm, saved["callbacks"])
            self._first.curriculum.restore(saved[curriculum.KEY])

    def warm_start(self, saved: State) -> None:
        weights.require_same_acting(saved, self._task.acting, weights.unfit_warm_start)
        self.about.notes.extend(state.warm_start(self.algorithm, saved))
        self._return_rms = RunningMeanStd(**saved.get(rewards.KEY, {}))

    def for_runners(self) -> dict[str, Any]:
        return {rewards.KEY: vars(self._return_rms), curriculum.KEY: self._first.curriculum.calls}

    def _fetch(self, policy: Policy, steps: int, **options: Any) -> list[Episodes]:
        assert self._observer
        policy = policy | self.for_runners()
        steps, self._missing_steps = steps + self._missing_steps, 0
        fragments = self._sampler.sample(policy, steps, self._observer.while_sampling, **options)
        if self._buffer is not None:
            chunks = [chunk for fragment in fragments for chunk in fragment.data.chunks]
            self._observer.keep(
                replay.logged(chunks), sum(fragment.steps for fragment in fragments)
            )
        self._return_rms = sum((fragment.data.returns for fragment in fragments), self._return_rms)
        self._results += [result for fragment in fragments for result in fragment.results]
        return [fragment.data for fragment in fragments]
