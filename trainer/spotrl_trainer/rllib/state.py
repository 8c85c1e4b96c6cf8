"""An algorithm's state: RLlib's own, and what RLlib leaves out of it. All of it on the CPU."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.algorithms.impala import IMPALA

from spotrl_trainer import ray_private
from spotrl_trainer.checkpoints.files import State
from spotrl_trainer.errors import UserError


def prepare(algorithm: Any) -> None:
    """Before training, so that a learner's thread can later be paused."""
    if isinstance(algorithm, IMPALA):
        _on_learners(
            algorithm, lambda each: setattr(each, "thread", ray_private.LearnerThread(each))
        )


def capture(algorithm: Any) -> State:
    with _paused(algorithm):
        state = {"rllib": algorithm.get_state(), "adapted": _on_learners(algorithm, _adapted)[0]}
        if isinstance(algorithm, IMPALA):  # RLlib's arrays are views of the live tensors.
            state = copy.deepcopy(state)
    if not all(np.isfinite(weights).all() for weights in tree.flatten(_weights(state))):
        raise UserError(
            "the network's weights are NaN or infinite; try a lower `lr` or `grad_clip`"
        )
    return state


def restore(algorithm: Any, saved: State) -> None:
    """Only into a fresh build: a runner that has trained keeps its own, newer weights."""
    algorithm.set_state(saved["rllib"])
    # RLlib has just zeroed the runner's count of steps, which exploration is scheduled by.
    algorithm.env_runner.set_state(saved["rllib"]["env_runner"])
    adapted = saved["adapted"]
    _on_learners(algorithm, lambda learner: _adapt(learner, adapted))


def warm_start(algorithm: Any, saved: State) -> None:
    theirs, ours = (tree.flatten_with_path(_weights(each)) for each in (saved, capture(algorithm)))
    shapes = [{(place, np.shape(value)) for place, value in each} for each in (theirs, ours)]
    if different := sorted(shapes[0] ^ shapes[1]):
        where = "/".join(different[0][0])
        raise UserError(
            f"warm_start: the networks differ at {where}; use that run's algorithm and layers"
        )
    algorithm.set_state({"learner_group": {"learner": {"rl_module": _weights(saved)}}})
    filters = saved["rllib"]["env_runner"]["env_to_module_connector"]
    algorithm.env_runner.set_state({"env_to_module_connector": filters})


def _on_learners(algorithm: Any, action: Callable[[Any], Any]) -> list[Any]:
    return [result.get() for result in algorithm.learner_group.foreach_learner(action)]


@contextmanager
def _paused(algorithm: Any) -> Iterator[None]:
    if not isinstance(algorithm, IMPALA):
        yield
        return
    _on_learners(algorithm, lambda learner: learner.thread.pause())
    try:
        yield
    finally:
        _on_learners(algorithm, lambda learner: learner.thread.resume())


def _weights(state: State) -> Any:
    return state["rllib"]["learner_group"]["learner"]["rl_module"]


def _adapted(learner: Any) -> dict[str, dict[str, Any]]:
    def plain(value: Any) -> Any:
        return value.detach().cpu().numpy().copy() if torch.is_tensor(value) else value

    return {
        name: {policy: plain(value) for policy, value in values.items()}
        for name, values in ray_private.adapted_values(learner).items()
    }


def _adapt(learner: Any, adapted: dict[str, dict[str, Any]]) -> None:
    for name, live in ray_private.adapted_values(learner).items():
        for policy, value in adapted.get(name, {}).items():
            if torch.is_tensor(live[policy]):  # In place, since an optimiser may hold the tensor.
                live[policy].data.copy_(torch.as_tensor(value))
            else:
                live[policy] = value
