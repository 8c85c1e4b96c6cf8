"""Plays an exported model in the user's own environment, from its card, with onnxruntime alone.

It knows only the names of inputs and outputs, and so shares no mistake with the trainer.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from gymnasium import spaces

from spotrl_contract.spec.parse import scalars
from spotrl_trainer.envs import agents, episode_limit, making, seeding
from spotrl_trainer.envs.external.simulator import Settings
from spotrl_trainer.envs.spaces import encoding, leaves, versions
from spotrl_trainer.envs.spaces.leaves import MASK, STATE_IN, STATE_OUT, Space
from spotrl_trainer.errors import ExportError
from spotrl_trainer.evaluate.video import VideoRecorder

CARD = "card.json"

Model = Callable[[dict[str, Any]], dict[str, Any]]


def load_onnx(path: Path) -> Model:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # One observation is too little to share out.
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


class Player:
    """One agent through one episode. `inputs` is the card's: each one's shape and type."""

    def __init__(self, model: Model, inputs: dict[str, Any], obs: Space, actions: Space) -> None:
        self.actions = actions
        self._model = model
        self._inputs = inputs
        self._input_names = leaves.input_names(obs, actions)
        self._output_names = leaves.output_names(actions)
        self._boxes = {p for p, each in leaves.of(actions).items() if isinstance(each, spaces.Box)}
        states = inputs.keys() - self._input_names.values()
        self._state = {name: np.zeros(inputs[name]["shape"]) for name in states}

    def batch_for(self, observation: Any) -> dict[str, Any]:
        named = {name: leaves.at(observation, path) for path, name in self._input_names.items()}
        named |= self._state
        return {
            name: np.array(named[name], value["dtype"]).reshape(1, *value["shape"])
            for name, value in self._inputs.items()
        }

    def act(self, observation: Any) -> Any:
        outputs = self._model(self.batch_for(observation))
        self._state = {name: outputs[name.replace(STATE_IN, STATE_OUT)][0] for name in self._state}
        values = {path: outputs[name][0] for path, name in self._output_names.items()}
        return leaves.nested(self.actions, values | {p: np.asarray(values[p]) for p in self._boxes})


@dataclass
class Played:
    returns: list[float] = field(default_factory=list)
    by_policy: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    was_cut: bool = False
    notes: list[str] = field(default_factory=list)


def play(
    folder: Path,
    card: dict[str, Any],
    episodes: int,
    most_steps: int = episode_limit.MOST_STEPS,
    checking: bool = False,
    video: Path | None = None,
    seed: int = 0,
    copies: int = 1,
) -> Played:
    """Episodes are seeded from `seed`, and a `video` is of the first.

    With `checking`, an action outside its space raises.
    """
    entries = {agent: policy for policy in card["policies"] for agent in policy["agents"]}
    models = {p["folder"]: load_onnx(folder / p["folder"] / "model.onnx") for p in card["policies"]}
    played = Played()
    with seeding.repeatable(seed), closing(_turns(card, episodes, copies)) as turns:
        for env, episode in turns:
            own = making.agent_spaces(env)
            players = {
                a: Player(models[p["folder"]], p["inputs"], *own[a]) for a, p in entries.items()
            }
            steps = episode_limit.steps(card.get("episode_limit_s", 300), most_steps)
            if video and not played.returns:
                steps = _filmed(steps, VideoRecorder(env.render, video), played.notes)
            sums, played.was_cut = _episode(env, players, seed + episode, steps, checking)
            played.returns.append(sum(sums.values()))
            for policy in card["policies"]:
                played.by_policy[policy["folder"]].append(sum(sums[a] for a in policy["agents"]))
            if played.was_cut:
                break
    return played


def _turns(
    card: dict[str, Any], episodes: int, copies: int
) -> Generator[tuple[Any, int], None, None]:
    """Each episode's environment and number, laid out as an evaluation has them."""
    added = (policy for policy in card["policies"] if policy.get("mask_is_added"))
    masked = {agent: p["inputs"][MASK]["shape"][0] for p in added for agent in p["agents"]}
    simulator = Settings(**card["simulator"]) if "simulator" in card else None
    version = card.get(encoding.KEY, versions.FIRST)
    for copy in range(copies):
        given, wrappers = scalars.untagged((card["env_config"], card.get("env_wrappers", [])))
        config = making.Config(given)
        config.worker_index, config.vector_index = 1, copy
        env = making.make(card["env"], config, wrappers, masked, simulator, version=version)
        with closing(env):
            yield from ((env, episode) for episode in range(copy, episodes, copies))


def _filmed(steps: Iterable[int], recorder: VideoRecorder, notes: list[str]) -> Iterator[int]:
    with closing(recorder):
        for step in steps:
            recorder.shoot()
            notes[:] = filter(None, [recorder.note])
            yield step


def _episode(
    env: Any, players: dict[Any, Player], seed: int, steps: Iterable[int], checking: bool
) -> tuple[dict[Any, float], bool]:
    """Each agent's return, and whether the episode was cut."""
    sums, obs = defaultdict[Any, float](float), env.reset(seed=seed)[0]
    obs = {None: obs} if None in players else obs
    for _ in steps:
        actions = {agent: players[agent].act(value) for agent, value in obs.items()}
        if checking:
            for agent, action in actions.items():
                if not (space := players[agent].actions).contains(action):
                    raise ExportError(f"the ONNX model's action {action!r} is outside {space}")
        obs, rewards, done = _step(env, actions)
        for agent, reward in rewards.items():
            sums[agent] += float(reward)
        if agents.ALL in done:
            return sums, False
        obs = {agent: value for agent, value in obs.items() if agent not in done}
    return sums, True


def _step(env: Any, actions: dict[Any, Any]) -> tuple[dict[Any, Any], dict[Any, Any], set[Any]]:
    if None in actions:
        obs, reward, terminated, truncated, _ = env.step(actions[None])
        return {None: obs}, {None: reward}, {agents.ALL} if terminated or truncated else set()
    obs, rewards, *ends, _ = env.step(actions)
    return obs, rewards, {agent for flags in ends for agent in flags if flags[agent]}
