"""The two files of an engine's checkpoint: the policy that acts, and all that training needs."""

from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spotrl_contract.protocol.node_files import Progress
from spotrl_trainer import serialization
from spotrl_trainer.serialization import Format

State = dict[str, Any]


@dataclass
class History:
    """What the loop itself carries from one epoch to the next, beside the engine's state."""

    spaces: str
    progress: Progress = field(default_factory=Progress)
    recent_results: deque[dict[str, float]] = field(default_factory=deque)
    replay_segments: dict[str, int] = field(default_factory=dict)  # Each one's steps, by name.


def write_policy(folder: Path, policy: State, form: Format) -> None:
    serialization.write(folder, "policy", policy, form)


def read_policy(folder: Path) -> State:
    """The weights and filters that act, which is all that an export needs."""
    return dict(serialization.read(folder, "policy"))


def write_training(folder: Path, state: State, history: History, form: Format) -> None:
    plain = {
        "progress": history.progress.model_dump(),
        "recent_results": list(history.recent_results),
        "replay_segments": history.replay_segments,
        "spaces": history.spaces,
    }
    serialization.write(folder, "training", state | plain, form)


def read_training(folder: Path) -> tuple[State, History]:
    state = serialization.read(folder, "training")
    return state, History(
        spaces=state.pop("spaces"),
        progress=Progress(**state.pop("progress")),
        recent_results=deque(state.pop("recent_results")),
        replay_segments=state.pop("replay_segments"),
    )
