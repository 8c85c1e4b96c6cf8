"""How sampled steps become updates: in epochs over a batch, or through a replay buffer."""

import itertools
from collections.abc import Iterable, Set
from typing import Any, Protocol

import numpy as np
import torch

from spotrl_contract.spec.settings.algorithms import OffPolicySettings, PPOSettings
from spotrl_trainer.engines.arrays import converter
from spotrl_trainer.engines.arrays.algorithms.base import Algorithm, Batch
from spotrl_trainer.engines.arrays.algorithms.ppo import PPO
from spotrl_trainer.engines.arrays.buffers.replay import ReplayBuffer
from spotrl_trainer.engines.arrays.buffers.rollout import Array, Rollout
from spotrl_trainer.rollout.sampler import OutOfTime
from spotrl_trainer.train.engine import Observer

_UPDATES_PER_ROLLOUT = 32  # Enough that a round trip to a runner costs little beside them.
_LONGEST_ROLLOUT = 256


class Sampling(Protocol):
    steps: int  # That the run has sampled.

    def sample(self, steps: int, **options: Any) -> list[Any]:
        """Postprocessed rollouts of at least this many steps, or of fewer once time is up."""


class Source(Sampling, Protocol):
    """The engine, as its loop sees it."""

    algorithm: Algorithm[Any]

    def normalized(self, batch: dict[str, Array]) -> dict[str, Array]:
        """Raw observations and rewards, by the statistics as they now are."""

    def unnormalized(self, rollout: Rollout) -> Rollout: ...


class OnPolicyLoop:
    """Runners wait for the learner. Only a share that came late is from older weights."""

    capacity = 0

    def __init__(self, settings: PPOSettings, device: str) -> None:
        self._settings = settings
        self._device = device

    def learn(self, source: Source, observer: Observer, report: bool) -> Batch:
        """One batch, and its epochs. Returns the last update's figures."""
        return self.train(source, self.collect(source), observer)

    def collect(self, source: Sampling) -> list[Any]:
        settings, before, parts = self._settings, source.steps, []
        wanted = settings.train_batch_size_per_learner
        try:
            while source.steps - before < wanted:
                parts += source.sample(settings.fragment_length * settings.num_envs_per_env_runner)
        except OutOfTime:  # Many epochs over a few last steps could undo what has been learnt.
            if source.steps - before < (wanted / 2 if before else 1):
                raise
        return parts

    def train(self, source: Source, parts: list[dict[str, Array]], observer: Observer) -> Batch:
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        batch = {name: torch.from_numpy(rows).to(self._device) for name, rows in columns.items()}
        algorithm, stats = source.algorithm, Batch()
        assert isinstance(algorithm, PPO)
        if not len(batch["obs"]):
            return stats
        with algorithm.learning_from(batch):
            minibatches = itertools.chain(algorithm.minibatches(batch), [{}])
            for minibatch, following in itertools.pairwise(minibatches):
                stats = algorithm.update(minibatch, source.steps, report=not following)
                observer.while_learning()
        return stats

    def save(self) -> None: ...

    def restore(self, *_: Any) -> None: ...


class OffPolicyLoop:
    """Runners sample ahead of the learner. Updates per step are the same on any machines."""

    def __init__(self, settings: OffPolicySettings, seed: int | None, device: str) -> None:
        self.buffer = ReplayBuffer(settings, seed)
        self.capacity = self.buffer.capacity
        self._settings = settings
        self._device = device
        fragment = settings.fragment_length * settings.num_envs_per_env_runner
        fragments, updates = _replay_ratio(settings, fragment)
        self._steps_per_update = fragments * fragment / updates
        learning_starts = settings.num_steps_sampled_before_learning_starts
        self._updated_to: float = learning_starts - fragments * fragment
        is_set = settings.rollout_fragment_length != "auto"
        self._rollout_steps = fragment if is_set else self._usual_rollout_steps()

    def _usual_rollout_steps(self) -> int:
        """If it can, a size that divides an iteration, which then has just the steps asked for."""
        most = min(
            _UPDATES_PER_ROLLOUT * self._steps_per_update, _LONGEST_ROLLOUT, self.capacity / 8
        )
        iteration = self._settings.min_sample_timesteps_per_iteration or 0
        most = max(int(min(most, iteration or most)), 1)
        return next((n for n in range(most, most // 2, -1) if iteration % n == 0), most)

    def learn(self, source: Source, observer: Observer, report: bool) -> Batch:
        """One rollout, and the updates that it earns. With `report`, returns the last's figures."""
        before = source.steps
        (rollout,) = source.sample(1, up_to=self._rollout_steps)
        observer.keep({"rollout": vars(rollout), "first_serial": before}, rollout.rewards.size)
        self.buffer.add(rollout, before)
        self.buffer.rescale_weights()
        stats: Batch = {}
        updates = int((source.steps - self._updated_to) / self._steps_per_update)
        batches = self.buffer.sample(self._settings.train_batch_size_per_learner, updates)
        for count, (indices, raw) in enumerate(batches, 1):
            self._updated_to += self._steps_per_update
            arrays = source.normalized(raw)
            batch = {name: torch.from_numpy(a).to(self._device) for name, a in arrays.items()}
            batch["obs"], batch["next_obs"] = batch["obs"].chunk(2)
            reports = report and count == updates
            stats = source.algorithm.update(batch, self._updated_to, reports)
            td_error = stats.pop("td_error")
            if self.buffer.is_prioritised:
                self.buffer.prioritise(indices, td_error.cpu().numpy())
            observer.while_learning()
        return stats

    def save(self) -> dict[str, Any]:
        return {"updated_to": self._updated_to, "priorities": self.buffer.priorities()}

    def restore(
        self, saved: dict[str, Any], chunks: Iterable[Any | None], changed: Set[str], source: Source
    ) -> None:
        restored = 0
        for chunk in filter(None, chunks):
            rollout, first_serial = converter.replay_chunk(chunk, source.unnormalized)
            self.buffer.add(rollout, first_serial)
            restored += rollout.rewards.size
        warm_up = self._settings.num_steps_sampled_before_learning_starts
        moved = "config.num_steps_sampled_before_learning_starts" in changed
        self._updated_to = max(self._updated_to, source.steps) if moved else saved["updated_to"]
        if missing := max(min(warm_up, source.steps, self.capacity) - restored, 0):
            self._updated_to = max(self._updated_to, source.steps + missing)
        self.buffer.set_priorities(saved["priorities"])


def _replay_ratio(settings: OffPolicySettings, fragment: int) -> tuple[int, int]:
    """So many fragments earn so many updates. It is rounded as in RLlib, so the engines agree."""
    if not settings.training_intensity:
        return 1, 1
    updates = settings.training_intensity / (settings.train_batch_size_per_learner / fragment)
    return (round(1 / updates), 1) if updates < 1 else (1, round(updates))
