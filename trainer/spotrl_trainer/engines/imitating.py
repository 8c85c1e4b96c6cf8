"""Turns a rule or demonstrations into a warm start, which either engine can take."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from spotrl_contract.spec.parse.table import Table
from spotrl_contract.spec.settings import algorithms
from spotrl_trainer.engines import demonstrations
from spotrl_trainer.engines.arrays import imitation
from spotrl_trainer.engines.arrays.engine import ArrayEngine
from spotrl_trainer.engines.arrays.setup import ArraySetup, obstacles
from spotrl_trainer.engines.demonstrations import Pair
from spotrl_trainer.engines.task import Task
from spotrl_trainer.envs.normalize.observation_filter import Filter
from spotrl_trainer.errors import UserError
from spotrl_trainer.rollout.sampler import Policy, RolloutFragment, Worker
from spotrl_trainer.session.checkpoints.files import History, State

_USUAL_STEPS = 200_000  # Stands for a budget that cannot be counted.
_PLAYED_SHARE, _LEAST_PLAYED, _MOST_PLAYED = 0.1, 500, 30_000
_MOST_ROWS = 100_000
_MOST_BYTES, _ANCHOR_BYTES = 2**29, 2**24  # The anchor is in every checkpoint.
_ANCHORED_SHARE = 0.3  # Of the budget.
_WARM_UP_SHARE, _MOST_WARM_UP = 0.05, 20_000


def imitate(task: Task, table: Table | None, warm_up: bool) -> tuple[State, History, str]:
    """With a note. RLlib's engine has no anchor, and so needs its critic to `warm_up` here."""
    setup, budget = _on_arrays(task), task.expected_steps or _USUAL_STEPS
    recipe, given = setup.recipe, task.spec.imitation
    assert given
    most = _MOST_BYTES // (8 * recipe.encoding.observations.size)
    if table:
        pairs = demonstrations.of_table(table, recipe.encoding, min(_MOST_ROWS, most))
        note = f"it imitates {len(pairs):,} rows of its demonstrations"
    else:
        steps = min(max(int(_PLAYED_SHARE * budget), _LEAST_PLAYED), _MOST_PLAYED, most)
        pairs = demonstrations.of_rule(given.imitate or "", task.env_spec, recipe.encoding, steps)
        note = f"it imitates {given.imitate}, from {len(pairs):,} steps that `stop` does not count"
    state = _cloned(setup, pairs, int(_ANCHORED_SHARE * budget))
    if warm_up:
        state = _warmed_up(setup, state, min(_WARM_UP_SHARE * budget, _MOST_WARM_UP))
    return state, History(task.spaces([recipe.encoding])), note


def _on_arrays(task: Task) -> ArraySetup:
    """The array engine's algorithm that has the same networks."""
    spec = task.spec
    algorithm = "PPO" if spec.algorithm in ("APPO", "IMPALA") else spec.algorithm or ""
    known = algorithms.types_of(algorithms.BY_NAME.get(algorithm, algorithms.Settings))
    kept = {*known, "rl_module", "num_atoms"} - {"replay_buffer_config"}
    config = {key: value for key, value in spec.config.items() if key in kept}
    if algorithm != spec.algorithm:  # RLlib gives these two one encoder, unless it is told.
        shared = {"vf_share_layers": True} | (config.get("model_config") or {})
        config |= {"model_config": shared, **_WARM_UP_FOR_VTRACE}
    changes = {"algorithm": algorithm, "config": config, "engine": "auto"}
    twin = replace(task, spec=spec.model_copy(update=changes), notes=[])
    if obstacle := next(obstacles(twin, 0), None):
        raise UserError(f"warm_start: a rule or demonstrations cannot be imitated with {obstacle}")
    return ArraySetup(twin, 0)


_WARM_UP_FOR_VTRACE = {
    "lr": 1e-3, "num_epochs": 10, "train_batch_size_per_learner": 1000, "vf_clip_param": 1e9,
    "rollout_fragment_length": "auto", "min_time_s_per_iteration": 0,
}  # fmt: skip


def _cloned(setup: ArraySetup, pairs: list[Pair], anchored_steps: int) -> State:
    recipe, space = setup.recipe, setup.recipe.encoding.actions.space
    obs, actions = (np.stack(column) for column in zip(*pairs, strict=True))
    if isinstance(space, spaces.Box):
        if recipe.settings.normalize_actions and space.is_bounded():
            half_range = (space.high - space.low) / 2
            actions = (actions - space.low) / np.where(half_range > 0, half_range, 1) - 1
        actions = actions.astype(np.float32)
    obs_filter = Filter(untouched=recipe.encoding.observations.mask_size)
    inputs = obs_filter(obs, learn=True) if recipe.filtered else obs
    if recipe.seed is not None:
        torch.manual_seed(recipe.seed)
    algorithm = recipe.networks()
    imitation.clone(algorithm, torch.from_numpy(inputs), torch.from_numpy(actions))
    algorithm.copy_to_targets()
    kept = np.random.default_rng(0).permutation(len(obs))[: max(_ANCHOR_BYTES // obs[0].nbytes, 1)]
    return {
        **setup.task.stamp,
        **setup.task.for_warm_starts,
        "weights": algorithm.get_weights(),
        "obs_rms": vars(obs_filter.new),
        imitation.KEY: vars(imitation.Anchor(obs[kept], actions[kept], anchored_steps)),
    }


def _warmed_up(setup: ArraySetup, state: State, steps: float) -> State:
    with closing(setup.plan().make_worker(1, setup.recipe.seed)) as worker:
        alone: Any = _Alone(worker)
        engine: ArrayEngine = setup.engine(alone)
        engine.warm_start(state | {imitation.KEY: state[imitation.KEY] | {"until_steps": 10**15}})
        while engine.steps < steps:
            engine.iterate(alone)
    return engine.save()


class _Alone:
    """A sampler of one worker, and an observer with nothing to do."""

    share_done = 0.0

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def sample(
        self, policy: Policy, steps: int, poll: Callable[[], None], **options: Any
    ) -> list[RolloutFragment]:
        return [self._worker.sample(policy, steps, **options)]

    def while_sampling(self, *_: Any) -> None: ...

    while_learning = keep = while_sampling
