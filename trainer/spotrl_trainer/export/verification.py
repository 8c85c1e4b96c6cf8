"""Holds a reloaded model to what the trained policy did, at several batch sizes."""

import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spotrl_trainer.envs.spaces import leaves
from spotrl_trainer.envs.spaces.encoding import Encoding
from spotrl_trainer.errors import ExportError
from spotrl_trainer.evaluate.playback import Agent, Model

_BATCH_SIZES = (1, 7, 64), (256,)  # Two passes over the steps, each by turns of its sizes.
_TOLERANCE = 1e-4  # Of an amount's size.
_TIES = 0.002  # The share of whole numbers that rounding may tip the other way.

Steps = list[tuple[bool, Any, Any]]  # As a trajectory has them.


def verify(
    name: str,
    model: Model,
    inputs: dict[str, Any],
    encoding: Encoding,
    steps: Steps,
    as_agent: bool = True,
) -> float:
    """Returns the largest error. A recurrent model gets its states by playing `as_agent`."""
    rows, played, actions = [], [], encoding.actions.raw
    for first, observation, _ in steps:
        if first:
            agent = Agent(model, inputs, encoding.observations.raw, actions)
        rows.append(agent.batch_for(observation))
        if as_agent:
            played.append(agent.act(observation))
    passes = [list(map(model, _batches(rows, sizes))) for sizes in _BATCH_SIZES]
    errors = []
    for path, output in leaves.output_names(actions).items():
        expected = np.array([leaves.at(action, path) for *_, action in steps])
        found = [np.concatenate([reply[output] for reply in replies]) for replies in passes]
        if as_agent:
            found.append(np.array([leaves.at(action, path) for action in played]))
        errors += [_error(f"the {name} model's {output}", values, expected) for values in found]
    return max(errors)


def _batches(rows: list[dict[str, Any]], sizes: tuple[int, ...]) -> Iterator[dict[str, Any]]:
    left = iter(rows)
    for size in itertools.cycle(sizes):
        if not (batch := list(itertools.islice(left, size))):
            return
        yield {name: np.concatenate([row[name] for row in batch]) for name in batch[0]}


class SavedModel(NamedTuple):
    version: str  # TensorFlow's.
    error: float = 0
    failure: str = ""  # Why there is none.


def verified_saved_model(
    onnx_path: Path, inputs: dict[str, Any], encoding: Encoding, steps: Steps
) -> SavedModel:
    """Writes it beside the ONNX model. Only the process that calls this imports TensorFlow."""
    from spotrl_trainer.export import saved_model

    folder = onnx_path.with_name("1")
    # A call costs TensorFlow as much as a batch, so it makes one a step only if it must.
    has_memory = any(name.startswith(leaves.STATE_IN) for name in inputs)
    try:
        saved_model.write(onnx_path, folder)
        error = verify("SavedModel", saved_model.load(folder), inputs, encoding, steps, has_memory)
    except ExportError as failure:
        shutil.rmtree(folder, ignore_errors=True)
        return SavedModel(saved_model.VERSION, failure=str(failure))
    return SavedModel(saved_model.VERSION, error)


def _error(what: str, found: Any, expected: Any) -> float:
    if found.shape != expected.shape:
        raise ExportError(f"{what} has the shape {found.shape}, not {expected.shape}")
    gaps = np.abs(found.astype(float) - expected.astype(float))
    size = max(np.abs(expected.astype(float)).max(), 1)
    if found.dtype.kind == "f":
        error, limit = gaps.max(), max(_TOLERANCE, 2 * np.finfo(found.dtype).eps) * size
    else:
        error, limit = np.mean(gaps > _TOLERANCE * size), _TIES
    if not error <= limit:
        raise ExportError(f"{what} differs from the trained policy by {error:.2g}")
    return float(error)
