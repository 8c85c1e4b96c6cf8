"""Writes the model folder, and proves it against RLlib playing the checkpoint itself."""

import copy
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import torch

from spotrl_contract import folders
from spotrl_contract.node_files import ModelManifest
from spotrl_contract.spec import Spec
from spotrl_trainer import algorithm, players, state
from spotrl_trainer.environments import Env
from spotrl_trainer.export import saved_model
from spotrl_trainer.export.policy import Policy, input_dtype, input_spaces
from spotrl_trainer.tasks import UserError

Inputs = dict[str, Any]

_MOST_COMPARED = 2000
_BATCH_SIZES = (1, 7, 256)
_TOLERANCE = 1e-4  # Of a continuous action's size.
_TIES = 0.002  # The share of discrete actions that rounding may tip the other way.


class _Recorder(gym.Wrapper[Any, Any, Any, Any]):
    """Sees what a served model would be given, and what the trained policy did about it."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.steps: list[tuple[Any, Any]] = []
        self.returns: list[float] = []
        self.count = 0
        self._random = np.random.default_rng(0)

    def reset(self, **options: Any) -> Any:
        self._seen, info = self.env.reset(**options)
        self._return = 0.0
        return self._seen, info

    def step(self, action: Any) -> Any:
        self.count += 1
        # A uniform sample of all the steps, in bounded memory.
        place = (
            self.count - 1 if self.count <= _MOST_COMPARED else self._random.integers(self.count)
        )
        if place < _MOST_COMPARED:
            self.steps[place : place + 1] = [copy.deepcopy((self._seen, action))]
        self._seen, reward, terminated, truncated, info = self.env.step(action)
        self._return += float(reward)
        self.returns += [self._return] if terminated or truncated else []
        return self._seen, reward, terminated, truncated, info


def write_model(spec: Spec, checkpoint: Path, folder: Path) -> ModelManifest:
    env_runner, recorder = _play(spec, checkpoint)
    space = recorder.observation_space
    inputs = {
        name: np.array(
            [
                seen[name] if isinstance(space, gym.spaces.Dict) else seen
                for seen, _ in recorder.steps
            ],
            input_dtype(part),
        ).reshape(-1, *(part.shape or ()))
        for name, part in input_spaces(space).items()
    }
    actions = np.array([action for _, action in recorder.steps])
    folder.mkdir(parents=True)
    _write_onnx(Policy(env_runner, space, recorder.action_space), inputs, folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    compare("ONNX", lambda batch: session.run(["action"], batch)[0], inputs, actions)
    notes = []
    try:
        saved_model.write(onnx.load(folder / "model.onnx"), folder / "1")
        compare("SavedModel", saved_model.load(folder / "1"), inputs, actions)
    except saved_model.UnsupportedError as error:
        notes.append(f"there is no SavedModel, only ONNX: no counterpart for the operator {error}")
    returns = recorder.returns[: spec.export.episodes]
    if returns:
        notes.append(
            f"the model's mean return over {len(returns)} episodes is {fmean(returns):.1f}"
        )
    return ModelManifest(
        files=folders.digests(folder),
        episode_return=fmean(returns) if returns else None,
        notes=notes,
    )


def _play(spec: Spec, checkpoint: Path) -> tuple[Any, _Recorder]:
    recorders: list[_Recorder] = []

    def record(env: Env) -> Env:
        recorders.append(_Recorder(env))
        return recorders[-1]

    config = algorithm.configure(spec)
    config.env = algorithm.env_creator(spec, record)
    env_runner = players.greedy(config, state.read_policy(checkpoint), envs=1)
    recorder = recorders[-1]
    while len(recorder.returns) < spec.export.episodes and recorder.count < players.MOST_STEPS:
        env_runner.sample(num_timesteps=50)
        env_runner.get_metrics()  # Lets go of the episodes.
    return env_runner, recorder


def _write_onnx(policy: Policy, inputs: Inputs, path: Path) -> None:
    example = tuple(torch.from_numpy(values[:3].copy()) for values in inputs.values())
    batch = torch.export.Dim("batch")
    torch.onnx.export(
        policy.eval(),
        example,
        path,
        input_names=list(inputs),
        output_names=["action"],
        dynamic_shapes=(tuple({0: batch} for _ in example),),
        external_data=False,
        dynamo=True,
        verbose=False,
    )


def compare(name: str, model: Callable[[Inputs], Any], inputs: Inputs, expected: Any) -> None:
    for size in _BATCH_SIZES:
        starts = range(0, len(expected), size)[:100]
        batches = ({k: values[at : at + size] for k, values in inputs.items()} for at in starts)
        actions = np.concatenate([model(batch) for batch in batches])
        wanted = expected[: len(actions)]
        if actions.shape != wanted.shape:
            raise UserError(f"the {name} model's actions are {actions.shape}, not {wanted.shape}")
        if np.issubdtype(actions.dtype, np.integer):
            error, limit = np.mean(actions != wanted), _TIES
        else:
            error, limit = np.abs(actions - wanted).max() / max(np.abs(wanted).max(), 1), _TOLERANCE
        if not error <= limit:
            raise UserError(f"the {name} model differs from the trained policy by {error:.2g}")
