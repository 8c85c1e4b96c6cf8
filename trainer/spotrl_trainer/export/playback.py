"""Plays an exported model from its card, with onnxruntime. Only an environment may need Ray."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from spotrl_trainer.envs import making

CARD = "card.json"
STATE_IN, STATE_OUT = "state_in", "state_out"

Model = Callable[[dict[str, Any]], dict[str, Any]]


def load_onnx(path: Path) -> Model:
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


class Player:
    """One agent through one episode. `inputs` is the card's: each one's shape and type."""

    def __init__(self, model: Model, inputs: dict[str, Any]) -> None:
        self._model, self._inputs = model, inputs
        self._state = {n: np.zeros(i["shape"]) for n, i in inputs.items() if n.startswith(STATE_IN)}

    def batch_for(self, observation: Any) -> dict[str, Any]:
        named = observation if isinstance(observation, dict) else {"observation": observation}
        return {
            name: np.array((named | self._state)[name], each["dtype"]).reshape(1, *each["shape"])
            for name, each in self._inputs.items()
        }

    def act(self, observation: Any) -> Any:
        outputs = self._model(self.batch_for(observation))
        self._state = {name: outputs[name.replace(STATE_IN, STATE_OUT)][0] for name in self._state}
        return outputs["action"][0]


def play(folder: Path, episodes: int, seed: int) -> list[float]:
    card = json.loads((folder / CARD).read_text())
    policies = {
        agent: (load_onnx(folder / policy["folder"] / "model.onnx"), policy["inputs"])
        for policy in card["policies"]
        for agent in policy["agents"]
    }
    with making.make(card["env"], card["env_config"]) as env:
        return [_episode(env, policies, seed + number) for number in range(episodes)]


def _episode(env: Any, policies: dict[Any, tuple[Model, Any]], seed: int) -> float:
    players = {agent: Player(*policy) for agent, policy in policies.items()}
    seen, total, ended = env.reset(seed=seed)[0], 0.0, False
    while not ended:
        if None in players:
            seen, reward, terminated, truncated, _ = env.step(players[None].act(seen))
            total, ended = total + float(reward), terminated or truncated
        else:
            actions = {agent: players[agent].act(each) for agent, each in seen.items()}
            seen, rewards, terminateds, truncateds, _ = env.step(actions)
            done = {agent for flags in (terminateds, truncateds) for agent in flags if flags[agent]}
            seen = {agent: each for agent, each in seen.items() if agent not in done}
            total, ended = total + float(sum(rewards.values())), "__all__" in done
    return total
