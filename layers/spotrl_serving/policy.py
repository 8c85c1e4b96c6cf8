"""A model in an environment's own terms: one observation in, and one action out."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from spotrl_serving.inputs import BadInputError
from spotrl_serving.model import Model

_MASK, _STATE_IN, _STATE_OUT = "action_mask", "state_in", "state_out"


class OutOfRangeWarning(UserWarning):
    """An input is far outside what the policy met in training."""


class Policy:
    """It keeps one episode's recurrent state, so each agent and each thread needs its own."""

    def __init__(self, model: Model, policy: str | None = None, seed: int | None = None) -> None:
        self.card = model.card
        network = model.network(policy)
        self._run, self._outputs = network.session.run, network.outputs
        self._inputs = {n: i for n, i in network.inputs.items() if not n.startswith(_STATE_IN)}
        self._state_inputs = [i for n, i in network.inputs.items() if n.startswith(_STATE_IN)]
        self._is_plain = (list(self._inputs), self._outputs) == (["observation"], ["action"])
        self._generator = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        """Before each episode."""
        self._state = {s.name: np.zeros((1, *s.shape), s.dtype) for s in self._state_inputs}

    def act(self, observation: Any, action_mask: Any = None, *, sample: bool | None = None) -> Any:
        """`action_mask` is for one that comes beside the observation, as in `info`.

        With `sample`, which is the default in a game, it draws by the model's probabilities.
        """
        notes: list[str] = []
        is_array = type(observation) is np.ndarray
        if self._is_plain and is_array and action_mask is None and not sample:
            batch = {"observation": self._inputs["observation"].batch(observation[None], notes)}
            action = self._run(self._outputs, batch)[0][0]
        else:
            action = self._act(self._named(observation, action_mask), sample, notes)
        for note in notes:
            warnings.warn(note, OutOfRangeWarning, stacklevel=2)
        return action

    def _act(self, named: dict[str, Any], sample: bool | None, notes: list[str]) -> Any:
        if sample and "probabilities" not in self._outputs:
            raise BadInputError(
                "sample: needs one discrete choice, and `export.probabilities: true`"
            )
        batch = {name: self._inputs[name].batch([named[name]], notes) for name in self._inputs}
        results = self._run(self._outputs, batch | self._state)
        outputs = dict(zip(self._outputs, results, strict=True))
        self._state = {name: outputs[name.replace(_STATE_IN, _STATE_OUT)] for name in self._state}
        actions = {n: value[0] for n, value in outputs.items() if n.partition(".")[0] == "action"}
        draws = self.card.get("self_play") if sample is None else sample
        if draws and "probabilities" in outputs:
            probs = outputs["probabilities"][0].astype(float)
            drawn = self._generator.choice(len(probs), p=probs / probs.sum())
            # There is one choice, whose space may count from any `start`.
            actions = {n: value + (drawn - probs.argmax()) for n, value in actions.items()}
        return _nested(actions)["action"]

    def _named(self, observation: Any, action_mask: Any) -> dict[str, Any]:
        named = dict(self._leaves("observation", observation))
        if isinstance(observation, Mapping):  # Its keys stand alone, unless an output has the name.
            for key, member in observation.items():
                named.update(self._leaves(str(key), member))
        if action_mask is not None:
            if _MASK not in self._inputs:
                raise BadInputError(f"{_MASK}: this model takes none")
            named[_MASK] = np.hstack(action_mask)
        if missing := [name for name in self._inputs if name not in named]:
            raise BadInputError(
                f"{missing[0]}: is missing; the model takes {', '.join(self._inputs)}"
            )
        return named

    def _leaves(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if name in self._inputs and not isinstance(value, Mapping):
            yield name, value
        elif isinstance(value, Mapping | tuple | list):
            for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
                yield from self._leaves(f"{name}.{key}", member)


def _nested(named: dict[str, Any]) -> Any:
    """`{"a.0": x, "a.1": y}` gives `{"a": (x, y)}`."""
    groups: dict[str, dict[str, Any]] = {}
    for name, value in named.items():
        head, _, rest = name.partition(".")
        groups.setdefault(head, {})[rest] = value
    members = {head: sub[""] if "" in sub else _nested(sub) for head, sub in groups.items()}
    places = list(map(str, range(len(members))))
    return tuple(members[place] for place in places) if {*places} == members.keys() else members
