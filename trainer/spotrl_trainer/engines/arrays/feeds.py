"""How sampled steps become updates: in epochs over a batch, or through a replay buffer."""

import math
from collections.abc import Iterable, Set
from typing import Any, Protocol

import numpy as np
import torch
from ray.rllib.algorithms.dqn.dqn import calculate_rr_weights

from spotrl_trainer.engines.arrays.buffer import Buffer
from spotrl_trainer.engines.arrays.method import Batch, Method
from spotrl_trainer.engines.arrays.steps import Array, Steps
from spotrl_trainer.rollout.sampler import OutOfTime
from spotrl_trainer.train.engine import Observer

_UPDATES_PER_PIECE = 32  # Enough that a round trip through Ray costs little beside them.
_MOST_IN_A_PIECE = 256


class Source(Protocol):
    steps: int  # That the run has sampled.

    def fetch(self, steps: int, **options: Any) -> list[Any]:
        """The digests of at least this many steps, or of fewer once time is up."""

    def scaled(self, batch: dict[str, Array]) -> dict[str, Array]:
        """Raw observations and rewards, by the statistics as they now are."""

    def unscaled(self, steps: Steps) -> Steps: ...


class Feed(Protocol):
    capacity: int

    def learn(self, method: Method, source: Source, observer: Observer) -> Batch:
        """One round of sampling and updates. Returns the last losses, if there was an update."""

    def save(self) -> Any: ...

    def restore(
        self, saved: Any, chunks: Iterable[Any | None], changed: Set[str], source: Source
    ) -> None: ...


class Epochs:
    """PPO's. Runners wait for the learner. Only a share that came late is from older weights."""

    capacity = 0

    def __init__(self, config: Any, device: str) -> None:
        self._config = config
        self._device = device

    def learn(self, method: Method, source: Source, observer: Observer) -> Batch:
        config, before, parts = self._config, source.steps, []
        wanted = config.total_train_batch_size
        fragment = config.get_rollout_fragment_length() * config.num_envs_per_env_runner
        try:
            while source.steps - before < wanted:
                parts += source.fetch(fragment)
        except OutOfTime:  # Many epochs over a few last steps could undo what has been learnt.
            if source.steps - before < (wanted / 2 if before else 1):
                raise
        whole = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        gains = whole["advantages"]
        whole["advantages"] = (gains - gains.mean()) / max(gains.std(), np.float32(1e-4))
        batch = {name: torch.from_numpy(values).to(self._device) for name, values in whole.items()}
        learners = max(config.num_learners, 1)  # A run may be resumed on more GPUs than it uses.
        size = (config.minibatch_size or 0) * learners or len(gains)
        updates = math.ceil(config.num_epochs * len(gains) / size)
        order = torch.cat([torch.randperm(len(gains)) for _ in range(config.num_epochs + 1)])
        for count, places in enumerate(order[: updates * size].to(self._device).split(size), 1):
            minibatch = {name: values.index_select(0, places) for name, values in batch.items()}
            losses = method.update(minibatch, source.steps, report=count == updates)
            observer.while_learning()
        return losses

    def save(self) -> None: ...

    def restore(self, *_: Any, **__: Any) -> None: ...


class Replay:
    """Runners sample ahead of the learner. Updates per sample are RLlib's, on any machines."""

    def __init__(self, config: Any, device: str) -> None:
        self.buffer = Buffer(config.replay_buffer_config, config.gamma, config.n_step, config.seed)
        self.capacity = self.buffer.capacity
        self._config = config
        self._device = device
        self._batch_size = config.total_train_batch_size
        rounds, updates = calculate_rr_weights(config)
        one_round = config.get_rollout_fragment_length() * config.num_envs_per_env_runner
        self._steps_per_update = rounds * one_round / updates
        self._updated_to: float = (
            config.num_steps_sampled_before_learning_starts - rounds * one_round
        )
        self._piece = one_round if config.rollout_fragment_length != "auto" else self._usual_piece()

    def _usual_piece(self) -> int:
        """If it can, a size that divides an iteration, which then has just the steps asked for."""
        most = min(_UPDATES_PER_PIECE * self._steps_per_update, _MOST_IN_A_PIECE, self.capacity / 8)
        iteration = self._config.min_sample_timesteps_per_iteration or 0
        most = max(int(min(most, iteration or most)), 1)
        return next((n for n in range(most, most // 2, -1) if iteration % n == 0), most)

    def learn(self, method: Method, source: Source, observer: Observer) -> Batch:
        before = source.steps
        (steps,) = source.fetch(1, up_to=self._piece)
        chunk = {"steps": vars(steps), "first_serial": before}  # A class might move.
        observer.keep(chunk, steps.rewards.size)
        self.buffer.add(steps, before)
        self.buffer.rescale_weights()
        found: Batch = {}
        updates = int((source.steps - self._updated_to) / self._steps_per_update)
        for count, (places, drawn) in enumerate(self.buffer.draw(self._batch_size, updates), 1):
            self._updated_to += self._steps_per_update
            drawn = source.scaled(drawn)
            batch = {
                name: torch.from_numpy(value).to(self._device) for name, value in drawn.items()
            }
            found = method.update(batch, self._updated_to, report=count == updates)
            if (errors := found.pop("errors", None)) is not None and self.buffer.is_prioritised:
                self.buffer.prioritise(places, errors.cpu().numpy())
            observer.while_learning()
        return found

    def save(self) -> dict[str, Any]:
        return {"updated_to": self._updated_to, "priorities": self.buffer.priorities()}

    def restore(
        self, saved: dict[str, Any], chunks: Iterable[Any | None], changed: Set[str], source: Source
    ) -> None:
        restored = 0
        for chunk in filter(None, chunks):
            if isinstance(chunk, dict):
                steps, first_serial = Steps(**chunk["steps"]), chunk["first_serial"]
            else:  # Format 2 logged steps as they were scaled then.
                steps, first_serial = source.unscaled(Steps(**chunk[0])), chunk[1]
            self.buffer.add(steps, first_serial)
            restored += steps.rewards.size
        warm_up = self._config.num_steps_sampled_before_learning_starts
        moved = "config.num_steps_sampled_before_learning_starts" in changed
        self._updated_to = max(self._updated_to, source.steps) if moved else saved["updated_to"]
        if missing := max(min(warm_up, source.steps, self.capacity) - restored, 0):
            self._updated_to = max(self._updated_to, source.steps + missing)
        self.buffer.set_priorities(saved["priorities"])
