"""Plays an exported model with onnxruntime alone.

It knows only the names of inputs and outputs, and so shares no mistake with the trainer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from spotrl_contract.protocol import keys
from spotrl_trainer.envs import games
from spotrl_trainer.envs.players import Act, Seat
from spotrl_trainer.envs.spaces import leaves
from spotrl_trainer.envs.spaces.leaves import STATE_IN, STATE_OUT, Space
from spotrl_trainer.errors import BaselineError, ExportError

Model = Callable[[dict[str, Any]], dict[str, Any]]

_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


class Onnx:
    """A `Model`. Its `inputs` are as the card has them: each one's shape and type."""

    def __init__(self, path: Path) -> None:
        import onnxruntime  # A head needs it only if a baseline is a model.

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # One observation is too little to share out.
        self._session = onnxruntime.InferenceSession(path, options)
        self._outputs = [output.name for output in self._session.get_outputs()]
        self.inputs = {
            own.name: {"shape": own.shape[1:], "dtype": _TYPES.get(own.type, own.type[7:-1])}
            for own in self._session.get_inputs()
        }

    def __call__(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self._outputs, self._session.run(self._outputs, inputs), strict=True))


class Agent:
    """One agent through one episode."""

    def __init__(
        self,
        model: Model,
        inputs: dict[str, Any],
        obs: Space,
        actions: Space,
        generator: np.random.Generator | None = None,
    ) -> None:
        """With a `generator`, a choice is drawn by the model's probabilities, if it gives any."""
        self._generator = generator
        self._actions = actions
        self._model = model
        self._inputs = inputs
        self._input_names = leaves.input_names(obs, actions)
        self._output_names = leaves.output_names(actions)
        self._boxes = {p for p, leaf in leaves.of(actions).items() if isinstance(leaf, spaces.Box)}
        states = [name for name in inputs if name.startswith(STATE_IN)]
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
        space = self._actions
        if self._generator and "probabilities" in outputs and isinstance(space, spaces.Discrete):
            choice = games.drawn(outputs["probabilities"][0], self._generator)
            return np.int64(space.start) + choice
        values = {path: outputs[name][0] for path, name in self._output_names.items()}
        boxes = {path: np.asarray(values[path]) for path in self._boxes}
        return leaves.nested(space, values | boxes)


@dataclass(frozen=True)
class ModelPlayer:
    by_agent: dict[Any, Onnx]
    checking: bool = False  # Whether an action outside its space raises.
    mixes: bool = False

    @classmethod
    def of_card(cls, folder: Path, card: dict[str, Any], checking: bool = False) -> Self:
        models = [
            (p["agents"], Onnx(folder / p["folder"] / keys.ONNX_MODEL)) for p in card["policies"]
        ]
        by_agent = {agent: model for agents, model in models for agent in agents}
        return cls(by_agent, checking, mixes=card.get("self_play", False))

    def __call__(self, seat: Seat) -> Act:
        model = self.by_agent[seat.agent]
        generator = seat.generator(games.DRAWS) if self.mixes else None
        agent = Agent(model, model.inputs, seat.observations, seat.actions, generator)

        def checked(observation: Any) -> Any:
            if not seat.actions.contains(action := agent.act(observation)):
                raise ExportError(f"the ONNX model's action {action!r} is outside {seat.actions}")
            return action

        return checked if self.checking else agent.act


class OtherModel:
    """Another run's, which may have been trained for other spaces."""

    def __init__(self, key: str, path: Path) -> None:
        self._key = key
        try:
            self._model = Onnx(path)
        except Exception as error:
            raise BaselineError(f"{key}: is not an ONNX model ({error})") from None

    def __call__(self, seat: Seat) -> Act:
        player = ModelPlayer({seat.agent: self._model}, checking=True, mixes=seat.agent is not None)
        act = player(seat)

        def fitting(observation: Any) -> Any:
            try:
                return act(observation)
            except (ExportError, KeyError, ValueError) as error:
                takes = {name: own["shape"] for name, own in self._model.inputs.items()}
                raise BaselineError(
                    f"{self._key}: its model, which takes {takes}, does not fit this environment's "
                    f"{seat.observations} and {seat.actions} ({error})"
                ) from None

        return fitting
