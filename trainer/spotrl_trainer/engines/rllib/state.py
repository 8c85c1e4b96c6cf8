"""An algorithm's state: RLlib's own, and what RLlib leaves out of it. All of it on the CPU."""

import copy
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from typing import Any

import torch
from ray.rllib.algorithms.impala import IMPALA
from ray.rllib.core import DEFAULT_MODULE_ID

from spotrl_trainer import ray_private
from spotrl_trainer.engines import weights
from spotrl_trainer.engines.arrays import converter
from spotrl_trainer.engines.weights import require_same_networks, rllib_modules, unfit_warm_start
from spotrl_trainer.errors import MisfitError
from spotrl_trainer.session.checkpoints.files import State


def prepare(algorithm: Any) -> None:
    """Before training, so that a learner's thread can later be paused."""
    if isinstance(algorithm, IMPALA):
        _on_learners(algorithm, _add_thread)


def _add_thread(learner: Any) -> None:
    learner.thread = ray_private.LearnerThread(learner)


def capture(algorithm: Any) -> State:
    with _paused(algorithm):
        state = {"rllib": algorithm.get_state(), "adapted": _on_learners(algorithm, _adapted)[0]}
        if isinstance(algorithm, IMPALA):  # RLlib's arrays are views of the live tensors.
            state = copy.deepcopy(state)
    weights.require_finite(rllib_modules(state))
    return state


def restore(algorithm: Any, saved: State, changed: Set[str]) -> None:
    """Only into a fresh build: a runner that has trained keeps its own, newer weights."""
    if changed:
        require_same_networks(rllib_modules(saved), rllib_modules(capture(algorithm)), MisfitError)
    # It would overrule `policies_to_train`.
    saved["rllib"]["learner_group"]["learner"].pop("should_module_be_updated", None)
    algorithm.set_state(saved["rllib"])
    # RLlib has just zeroed the runner's count of steps, which exploration is scheduled by.
    algorithm.env_runner.set_state(saved["rllib"]["env_runner"])
    adapted = weights.still_adapted(saved["adapted"], changed)
    _on_learners(algorithm, lambda learner: _adapt(learner, adapted))
    steps = algorithm.env_runner.num_env_steps_sampled_lifetime
    _on_learners(algorithm, lambda learner: _advance_schedules(learner, steps))
    if changed:  # An optimiser's state has brought its old rate along.
        _on_learners(algorithm, lambda learner: ray_private.schedule_rates(learner, steps))


def warm_start(algorithm: Any, saved: State) -> list[str]:
    """Returns notes for the user."""
    ours, notes = rllib_modules(capture(algorithm)), list[str]()
    if "rllib" in saved and "arrays" not in saved:
        theirs, filters = rllib_modules(saved), weights.rllib_filters(saved)
    else:
        saved = converter.training_state(saved)
        named = _from_arrays(saved["weights"], ours.get(DEFAULT_MODULE_ID, {}), notes)
        theirs, filters = {DEFAULT_MODULE_ID: named}, {"Normalize": {"known": saved["obs_rms"]}}
    require_same_networks(theirs, ours, unfit_warm_start)
    algorithm.set_state({"learner_group": {"learner": {"rl_module": theirs}}})
    algorithm.env_runner.set_state({"env_to_module_connector": filters})
    return notes


def _from_arrays(given: weights.Weights, ours: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """`ours`, with the array engine's weights in their places."""
    targets = {name: name.removeprefix("_old_") for name in ours if name.startswith("_old_")}
    ours = {name: values for name, values in ours.items() if name not in targets}  # APPO has them.
    own = weights.from_rllib(ours)
    if weights.has_fused_critics(own) and "actor" in given and not weights.has_fused_critics(given):
        given = own | {"actor": given["actor"]}
        notes.append("warm_start: the critics start anew, since that run's are the array engine's")
    require_same_networks(given, own, unfit_warm_start)
    named = ours | {
        name: values
        for network, names in weights.rllib_names(ours).items()
        for name, values in zip(names, given[network], strict=True)
    }
    return named | {name: named[online] for name, online in targets.items()}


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


def _advance_schedules(learner: Any, steps: int) -> None:
    """PPO moves its entropy's schedule only after an update, and RLlib does not save it."""
    if (schedules := getattr(learner, "entropy_coeff_schedulers_per_module", None)) is not None:
        for policy in learner.module.keys():  # noqa: SIM118 - It is no mapping.
            schedules[policy].update(steps)
