"""The training loops: collect rollouts, then update. The engine repeats `learn` for an iteration.

The updates themselves are in `algorithms/`: `PPO.train_on`, and each algorithm's `loss`.
"""

from collections.abc import Iterable, Set
from typing import Any, Protocol

import numpy as np
import torch

from spotrl_contract.spec.settings.algorithms import OffPolicySettings, PPOSettings
from spotrl_trainer.engines.arrays.algorithms.base import Algorithm, Batch
from spotrl_trainer.engines.arrays.algorithms.ppo import PPO
from spotrl_trainer.engines.arrays.buffers.replay import ReplayBuffer
from spotrl_trainer.engines.arrays.buffers.rollout import Array, Rollout
from spotrl_trainer.rollout.sampler import OutOfTime
from spotrl_trainer.session.checkpoints.files import State
from spotrl_trainer.train.engine import Observer

_UPDATES_PER_ROLLOUT = 32  # Enough that a round trip to a runner costs little beside them.
_LONGEST_ROLLOUT = 256


class RolloutSource(Protocol):
    steps: int  # That the run has sampled.

    def sample(self, steps: int, observer: Observer, **options: Any) -> list[Any]:
        """Postprocessed rollouts of at least this many steps, or of fewer once time is up."""


class Learner(RolloutSource, Protocol):
    """`ArrayEngine`, as its loop sees it."""

    algorithm: Algorithm[Any]

    def normalized(self, batch: dict[str, Array]) -> dict[str, Array]:
        """Normalises raw observations and rewards by the current running statistics."""


class OnPolicyLoop:
    """Runners wait while the learner trains, so only a late rollout is from an older policy."""

    capacity = 0  # It has no replay buffer.

    def __init__(self, settings: PPOSettings, device: str) -> None:
        self._settings = settings
        self._device = device

    def learn(self, learner: Learner, observer: Observer, report: bool) -> Batch:
        """One batch, and its epochs. Returns the last update's stats."""
        return self.train(learner, self.collect_rollouts(learner, observer), observer)

    def collect_rollouts(self, source: RolloutSource, observer: Observer) -> list[Any]:
        """They come with their advantages, from `PPO.postprocess` on the runners."""
        batch_size = self._settings.train_batch_size_per_learner
        fragment = self._settings.fragment_length * self._settings.num_envs_per_env_runner
        start, rollouts = source.steps, []
        try:
            while source.steps - start < batch_size:
                rollouts += source.sample(fragment, observer)
        except OutOfTime:  # `stop.time` is up.
            # Many epochs over a small last batch could undo what earlier batches have taught.
            least_steps = batch_size / 2 if start else 1
            if source.steps - start < least_steps:
                raise
        return rollouts

    def train(self, learner: Learner, rollouts: list[Any], observer: Observer) -> Batch:
        columns = {key: np.concatenate([part[key] for part in rollouts]) for key in rollouts[0]}
        if not len(columns["obs"]):
            return {}
        assert isinstance(learner.algorithm, PPO)
        batch = _to_torch(columns, self._device)
        return learner.algorithm.train_on(batch, learner.steps, observer.while_learning)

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
        # The count of sampled steps for which updates have been made.
        self._updated_to: float = learning_starts - fragments * fragment
        is_set = settings.rollout_fragment_length != "auto"
        self._rollout_steps = fragment if is_set else self._usual_rollout_steps()

    def _usual_rollout_steps(self) -> int:
        """Prefers a divisor of an iteration's steps, so that an iteration does not overshoot."""
        most = min(
            _UPDATES_PER_ROLLOUT * self._steps_per_update, _LONGEST_ROLLOUT, self.capacity / 8
        )
        iteration = self._settings.min_sample_timesteps_per_iteration or 0
        most = max(int(min(most, iteration or most)), 1)
        return next((n for n in range(most, most // 2, -1) if iteration % n == 0), most)

    def learn(self, learner: Learner, observer: Observer, report: bool) -> Batch:
        """One rollout, and the updates that are due. With `report`, returns the last's stats."""
        first_serial = learner.steps
        (rollout,) = learner.sample(1, observer, up_to=self._rollout_steps)
        chunk = {"rollout": vars(rollout), "first_serial": first_serial}
        observer.keep(chunk, rollout.rewards.size)  # In the replay log, for a resume.
        self.buffer.add(rollout, first_serial)
        self.buffer.rescale_weights()

        stats: Batch = {}
        gradient_steps = int((learner.steps - self._updated_to) / self._steps_per_update)
        batches = self.buffer.sample(self._settings.train_batch_size_per_learner, gradient_steps)
        for number, (indices, raw) in enumerate(batches, 1):
            self._updated_to += self._steps_per_update
            batch = _to_torch(learner.normalized(raw), self._device)
            batch["obs"], batch["next_obs"] = batch["obs"].chunk(2)
            is_last = number == gradient_steps
            stats = learner.algorithm.update(batch, self._updated_to, report and is_last)
            td_error = stats.pop("td_error")
            if self.buffer.is_prioritised:
                self.buffer.update_priorities(indices, td_error.cpu().numpy())
            observer.while_learning()
        return stats

    def save(self) -> State:
        return {"updated_to": self._updated_to, "priorities": self.buffer.priorities()}

    def restore(
        self, saved: State, log: Iterable[tuple[Rollout, int]], changed: Set[str], steps: int
    ) -> None:
        restored = 0
        for rollout, first_serial in log:
            self.buffer.add(rollout, first_serial)
            restored += rollout.rewards.size
        learning_starts = self._settings.num_steps_sampled_before_learning_starts
        moved = "config.num_steps_sampled_before_learning_starts" in changed
        self._updated_to = max(self._updated_to, steps) if moved else saved["updated_to"]
        # A buffer that has lost steps fills up again before the next update.
        if missing := max(min(learning_starts, steps, self.capacity) - restored, 0):
            self._updated_to = max(self._updated_to, steps + missing)
        self.buffer.set_priorities(saved["priorities"])


def _to_torch(columns: dict[str, Array], device: str) -> Batch:
    return {name: torch.from_numpy(column).to(device) for name, column in columns.items()}


def _replay_ratio(settings: OffPolicySettings, fragment: int) -> tuple[int, int]:
    """As (fragments, updates). It is rounded as in RLlib, so that the engines agree."""
    if not settings.training_intensity:
        return 1, 1
    updates = settings.training_intensity / (settings.train_batch_size_per_learner / fragment)
    return (round(1 / updates), 1) if updates < 1 else (1, round(updates))
