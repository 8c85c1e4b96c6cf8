"""One agent's environment as a network sees it."""

import copy
from typing import Any

import gymnasium as gym

from spotrl_trainer.envs.encoding import Encoding
from spotrl_trainer.envs.making import Env
from spotrl_trainer.envs.tape import Tape


class EncodedEnv(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, encoding: Encoding) -> None:
        super().__init__(env)
        self.observation_space = encoding.space
        self._encode = encoding.encode
        self.picture = env.render
        self.tape: Tape | None = None

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        if self.tape:
            self.tape.begin({None: observation})
        return self._encode(observation), info

    def step(self, action: Any) -> Any:
        taken = copy.copy(action) if self.tape else None
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self.tape:
            self.tape.step(
                {None: taken}, {None: observation}, float(reward), terminated or truncated
            )
        return self._encode(observation), reward, terminated, truncated, info
