"""Holds a reloaded model to what the trained policy did, at several batch sizes."""

from typing import Any

import numpy as np

from spotrl_trainer.export.playback import Model, Player
from spotrl_trainer.export.policy import ExportError

_BATCH_SIZES = (7, 256)
_TOLERANCE = 1e-4  # Of a continuous action's size.
_TIES = 0.002  # The share of discrete actions that rounding may tip the other way.


def verify(
    name: str, model: Model, inputs: dict[str, Any], steps: list[tuple[bool, Any, Any]]
) -> float:
    """Returns the largest error. One by one first, which gives a recurrent model its states."""
    batches, actions = [], []
    for first, observation, _ in steps:
        if first:
            player = Player(model, inputs)
        batches.append(player.batch_for(observation))
        actions.append(player.act(observation))
    expected = np.array([action for *_, action in steps])
    errors = [_error(name, np.array(actions), expected)]
    columns = {key: np.concatenate([batch[key] for batch in batches]) for key in inputs}
    for size in _BATCH_SIZES:
        starts = range(0, len(steps), size)
        outputs = [model({k: v[at : at + size] for k, v in columns.items()}) for at in starts]
        errors.append(_error(name, np.concatenate([each["action"] for each in outputs]), expected))
    return max(errors)


def _error(name: str, actions: Any, expected: Any) -> float:
    if actions.shape != expected.shape:
        raise ExportError(f"the {name} model's actions are {actions.shape}, not {expected.shape}")
    if np.issubdtype(actions.dtype, np.integer):
        error, limit = np.mean(actions != expected), _TIES
    else:
        error, limit = np.abs(actions - expected).max(), _TOLERANCE * max(np.abs(expected).max(), 1)
    if not error <= limit:
        raise ExportError(f"the {name} model differs from the trained policy by {error:.2g}")
    return float(error)
