"""Holds a reloaded model to what the trained policy did, at several batch sizes."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from spotrl_trainer.envs.spaces import leaves
from spotrl_trainer.envs.spaces.encoding import Encoding
from spotrl_trainer.envs.spaces.leaves import STATE_IN, STATE_OUT
from spotrl_trainer.errors import ExportError
from spotrl_trainer.evaluate.playback import Agent, Model
from spotrl_trainer.export.calls import Batch, Calls

_BATCH_SIZES = (1, 7, 64), (256,)  # Two passes over the steps, each by turns of its sizes.
_TOLERANCE = 1e-4  # Of an amount's size.
_TIES = 0.002  # The share of whole numbers that rounding may tip the other way.

Steps = list[tuple[bool, Any, Any]]  # As a trajectory has them.


class Verification:
    def __init__(
        self, onnx: Model, inputs: dict[str, Any], encoding: Encoding, steps: Steps
    ) -> None:
        """The ONNX model plays the steps one by one, which gives a recurrent one its states."""
        rows, played, actions = [], [], encoding.actions.raw
        for first, observation, _ in steps:
            if first:
                agent = Agent(onnx, inputs, encoding.observations.raw, actions)
            rows.append(agent.batch_for(observation))
            played.append(agent.act(observation))
        passes = [list(_batches(rows, sizes)) for sizes in _BATCH_SIZES]
        states = [name for name in inputs if name.startswith(STATE_IN)]
        if states:  # Only by its own states would a model show that it drifts.
            firsts = (first for first, *_ in steps)
            passes.append(
                [
                    {name: value for name, value in row.items() if first or name not in states}
                    for first, row in zip(firsts, rows, strict=True)
                ]
            )
        self.calls = Calls(passes, {name: name.replace(STATE_IN, STATE_OUT) for name in states})
        self._expected, errors = {}, []
        for path, output in leaves.output_names(actions).items():
            self._expected[output] = np.array([leaves.at(action, path) for *_, action in steps])
            found = np.array([leaves.at(action, path) for action in played])
            errors.append(_error(f"the ONNX model's {output}", found, self._expected[output]))
        self.onnx_error = max(*errors, self.largest_error("ONNX", self.calls.replies_of(onnx)))

    def largest_error(self, name: str, replies: list[list[Batch]]) -> float:
        """Of the actions in a model's replies to `calls`."""
        return max(
            _error(f"the {name} model's {output}", _column(one_pass, output), expected)
            for one_pass in replies
            for output, expected in self._expected.items()
        )


def _batches(rows: list[Batch], sizes: tuple[int, ...]) -> Iterator[Batch]:
    left = iter(rows)
    for size in itertools.cycle(sizes):
        if not (batch := list(itertools.islice(left, size))):
            return
        yield {name: _column(batch, name) for name in batch[0]}


def _column(batches: list[Batch], name: str) -> Any:
    return np.concatenate([batch[name] for batch in batches])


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
