"""Turns a rule or demonstrations into a warm start, which either engine can take."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
from gymnasium import spaces

from spotrl_contract.spec.parse.table import Table
from spotrl_contract.spec.settings import algorithms
from spotrl_trainer.engines import demonstrations
from spotrl_trainer.engines.arrays import imitation
from spotrl_trainer.engines.arrays.algorithms.ppo import PPO
from spotrl_trainer.engines.arrays.optim import FlatParameters
from spotrl_trainer.engines.arrays.recipe import Recipe
from spotrl_trainer.engines.arrays.setup import ArraySetup, obstacles
from spotrl_trainer.engines.arrays.worker import ArrayWorker
from spotrl_trainer.engines.demonstrations import Pair
from spotrl_trainer.engines.task import Task
from spotrl_trainer.envs.normalize import rewards
from spotrl_trainer.envs.normalize.observation_filter import Filter, RunningMeanStd
from spotrl_trainer.errors import UserError
from spotrl_trainer.session.checkpoints.files import History, State

_USUAL_STEPS = 200_000  # Stands for a budget that cannot be counted.
_PLAYED_SHARE, _LEAST_PLAYED, _MOST_PLAYED = 0.3, 500, 30_000
_MOST_ROWS = 100_000
_MOST_BYTES, _ANCHOR_BYTES = 2**29, 2**24  # The anchor is in every checkpoint.
_ANCHORED_SHARE = 0.3
_ANCHORED_STEPS = 30_000, 100_000  # A short run does not make a critic learn sooner.
_CANNOT = "warm_start: a rule or demonstrations cannot be imitated"


def imitate(task: Task, table: Table | None, on_rllib: bool) -> tuple[State, History, str]:
    """With a note for the user."""
    setup, budget = _on_arrays(task), task.expected_steps or _USUAL_STEPS
    recipe, given = setup.recipe, task.spec.imitation
    assert given
    if on_rllib and not recipe.kind.on_policy:  # It has no anchor, and would forget at once.
        raise UserError(f"{_CANNOT} by {task.spec.algorithm} with {next(obstacles(task, 2))}")
    most = _MOST_BYTES // (8 * recipe.encoding.observations.size)
    steps, played = min(max(int(_PLAYED_SHARE * budget), _LEAST_PLAYED), _MOST_PLAYED, most), 0
    if table:
        pairs = demonstrations.of_table(table, recipe.encoding, min(_MOST_ROWS, most))
    else:
        pairs = demonstrations.of_rule(given.imitate or "", task.env_spec, recipe.encoding, steps)
        steps = played = len(pairs)  # Of a slow environment there are fewer.
    anchored = max(_ANCHORED_SHARE * budget, np.clip(budget, *_ANCHORED_STEPS))
    state = _cloned(setup, pairs, int(anchored))
    if recipe.kind.on_policy:
        state, played = _with_critic(recipe, state, steps), played + steps
    note = f"it has imitated {len(pairs):,} steps of {given.imitate or 'its demonstrations'}"
    note += f", and played {played:,} for that, which `stop` does not count" if played else ""
    return state, History(task.spaces([recipe.encoding])), note


def _on_arrays(task: Task) -> ArraySetup:
    """The array engine's algorithm that has the same networks."""
    spec = task.spec
    algorithm = "PPO" if spec.algorithm in ("APPO", "IMPALA") else spec.algorithm or ""
    known = algorithms.types_of(algorithms.BY_NAME.get(algorithm, algorithms.Settings))
    config = {key: value for key, value in spec.config.items() if key in {*known, "rl_module"}}
    if spec.algorithm == "IMPALA":  # RLlib gives it one encoder, unless it is told.
        config["model_config"] = {"vf_share_layers": True} | (config.get("model_config") or {})
    changes = {"algorithm": algorithm, "config": config, "engine": "auto"}
    twin = replace(task, spec=spec.model_copy(update=changes), notes=[])
    if None not in task.by_agent:
        raise UserError(f"{_CANNOT} with several agents")
    if task.network.get("use_lstm"):
        raise UserError(f"{_CANNOT} with config.model_config.use_lstm")
    if obstacle := next(obstacles(twin, 0), None):
        raise UserError(f"{_CANNOT} with {obstacle}")
    return ArraySetup(twin, 0)


def _cloned(setup: ArraySetup, pairs: list[Pair], anchored_steps: int) -> State:
    recipe, space = setup.recipe, setup.recipe.encoding.actions.space
    obs, actions = (np.stack(column) for column in zip(*pairs, strict=True))
    if isinstance(space, spaces.Box):
        middle, half_range = recipe.action_scaling or (0, 1)
        actions = (actions - middle) / np.where(half_range > 0, half_range, 1)
        actions = actions.astype(np.float32)
    obs_filter = Filter(untouched=recipe.encoding.observations.mask_size)
    inputs = obs_filter(obs, learn=True) if recipe.filtered else obs
    if recipe.seed is not None:
        torch.manual_seed(recipe.seed)
    algorithm = recipe.networks()
    imitation.clone(algorithm, torch.from_numpy(inputs), torch.from_numpy(actions))
    algorithm.prepare().polyak_update(tau=1)  # Target networks begin as the clone.
    kept = np.random.default_rng(0).permutation(len(obs))[: max(_ANCHOR_BYTES // obs[0].nbytes, 1)]
    return {
        **setup.task.stamp,
        **setup.task.for_warm_starts,
        "weights": algorithm.get_weights(),
        "obs_rms": vars(obs_filter.new),
        imitation.KEY: vars(imitation.Anchor(obs[kept], actions[kept], anchored_steps)),
    }


def _with_critic(recipe: Recipe, state: State, steps: int) -> State:
    """It is fitted to the clone's own play, with exploration."""
    algorithm, obs_rms = recipe.networks(), RunningMeanStd(**state["obs_rms"])
    algorithm.set_weights(state["weights"])
    flat = FlatParameters(algorithm.parameters()).values.numpy()
    policy = {"weights": flat, "steps": 0, "share_done": 0}
    with closing(ArrayWorker(recipe, 1, recipe.seed)) as worker:
        statistics = {"obs_rms": obs_rms, "return_rms": RunningMeanStd()}
        rollout, new_obs_rms, return_rms = worker.collect(policy | statistics, steps).data
    assert isinstance(algorithm, PPO)
    imitation.fit_critic(algorithm, rollout)
    return state | {
        "weights": algorithm.get_weights(),
        "obs_rms": vars(obs_rms + new_obs_rms),
        rewards.KEY: vars(return_rms),
    }
