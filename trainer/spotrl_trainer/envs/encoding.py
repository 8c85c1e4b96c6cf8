"""Turns the user's observations into what the built-in networks take: one vector or image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from spotrl_trainer.envs import making
from spotrl_trainer.envs.making import Env, Space

MASK = "action_mask"


@dataclass(frozen=True)
class Encoding:
    """One agent's raw observations as float32. An exported model does the same inside itself."""

    raw: Space
    actions: Space
    as_is: bool  # A user's own RLModule gets the observations that it was written for.

    @property
    def mask_size(self) -> int:
        masked = isinstance(self.raw, spaces.Dict) and MASK in self.raw.spaces and not self.as_is
        return spaces.flatdim(self.parts[MASK]) if masked else 0

    @property
    def parts(self) -> dict[str, Space]:
        """The model's inputs, with the mask last."""
        if not isinstance(self.raw, spaces.Dict):
            return {"observation": self.raw}
        return dict(sorted(self.raw.spaces.items(), key=lambda item: item[0] == MASK))

    @property
    def is_image(self) -> bool:
        return isinstance(self.raw, spaces.Box) and len(self.raw.shape) == 3

    @property
    def space(self) -> Space:
        if self.as_is:
            return self.raw
        shape = self.raw.shape if self.is_image else (spaces.flatdim(self.raw),)
        return spaces.Box(-np.inf, np.inf, shape, np.float32)

    def encode(self, observation: Any) -> Any:
        if self.as_is:
            return observation
        if not isinstance(self.raw, spaces.Dict):
            return self._scaled(self.raw, observation, flat=not self.is_image)
        return np.concatenate([self._scaled(s, observation[key]) for key, s in self.parts.items()])

    @staticmethod
    def _scaled(space: Space, value: Any, flat: bool = True) -> Any:
        if not isinstance(space, spaces.Box):
            return np.array(spaces.flatten(space, value), np.float32)
        values = np.array(value, np.float32).reshape(-1 if flat else space.shape)
        return values / np.float32(255) if is_pixels(space) else values


def is_pixels(space: Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8


def encodings(env: Env, as_is: bool) -> dict[Any, Encoding]:
    return {agent: Encoding(*both, as_is) for agent, both in making.agent_spaces(env).items()}
