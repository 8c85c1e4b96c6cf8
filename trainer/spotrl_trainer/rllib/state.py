"""What a checkpoint holds: RLlib's state, and what RLlib leaves out of it. All of it on the CPU."""

import pickle
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tree

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import Progress
from spotrl_trainer.machine.tasks import UserError

POLICY_FILE = "policy.pkl"

# Learners adapt these as they train, and RLlib does not save them.
_TENSORS = ("curr_kl_coeffs_per_module", "curr_log_alpha")
_COUNTERS = ("last_update_ts_by_mid",)


@dataclass
class Tally:
    """What the stop rules and the replay buffer go by."""

    progress: Progress = field(default_factory=Progress)
    recent_results: deque[dict[str, float]] = field(default_factory=deque)
    replay_segments: dict[str, int] = field(default_factory=dict)


def capture(algorithm: Any) -> dict[str, Any]:
    adapted = next(iter(algorithm.learner_group.foreach_learner(_adapted))).get()
    return {"rllib": algorithm.get_state(), "adapted": adapted}


def save(algorithm: Any, tally: Tally, spaces: str, folder: Path) -> None:
    policy, training = algorithm.env_runner.get_state(), capture(algorithm)
    if not all(np.isfinite(weights).all() for weights in tree.flatten(_weights(training))):
        raise UserError(
            "the network's weights are NaN or infinite; try a lower `lr` or `grad_clip`"
        )
    tallied = {
        "progress": tally.progress.model_dump(),
        "recent_results": list(tally.recent_results),
        "replay_segments": tally.replay_segments,
        "spaces": spaces,
    }
    (folder / POLICY_FILE).write_bytes(pickle.dumps(policy))
    (folder / keys.TRAINING_STATE).write_bytes(pickle.dumps(training | tallied))


def read_policy(folder: Path) -> dict[str, Any]:
    """The weights and filters that act, which is all that an export needs."""
    return dict(pickle.loads((folder / POLICY_FILE).read_bytes()))


def restore(algorithm: Any, folder: Path) -> Tally:
    """Only into a fresh build: a runner that has trained keeps its own, newer weights."""
    saved = pickle.loads((folder / keys.TRAINING_STATE).read_bytes())
    algorithm.set_state(saved["rllib"])
    # RLlib has just zeroed the runner's count of steps, which exploration is scheduled by.
    algorithm.env_runner.set_state(saved["rllib"]["env_runner"])
    adapted = saved["adapted"]
    for result in algorithm.learner_group.foreach_learner(lambda each: _adapt(each, adapted)):
        result.get()
    return Tally(
        Progress(**saved["progress"]), deque(saved["recent_results"]), saved["replay_segments"]
    )


def warm_start(algorithm: Any, spaces: str, path: Path) -> None:
    """Takes another run's weights and filters, and nothing of its progress."""
    saved = pickle.loads(path.read_bytes())
    if saved["spaces"] != spaces:
        raise UserError(f"warm_start: that run has {saved['spaces']}, but this one has {spaces}")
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


def _weights(training: dict[str, Any]) -> Any:
    return training["rllib"]["learner_group"]["learner"]["rl_module"]


def _adapted(learner: Any) -> dict[str, dict[str, Any]]:
    tensors = {name: getattr(learner, name, {}) for name in _TENSORS}
    return {
        name: {module: value.detach().cpu().numpy().copy() for module, value in values.items()}
        for name, values in tensors.items()
    } | {name: dict(getattr(learner, name, {})) for name in _COUNTERS}


def _adapt(learner: Any, adapted: dict[str, dict[str, Any]]) -> None:
    for name, values in adapted.items():
        for module, value in values.items():
            if name in _TENSORS:  # In place, since an optimiser may hold the tensor.
                getattr(learner, name)[module].data.copy_(torch.as_tensor(value))
            else:
                getattr(learner, name)[module] = value
