"""What users write against RLlib itself."""

import torch
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from toys import Guess


class Pair(MultiAgentEnv):
    def __init__(self):
        self.games = {"left": Guess(), "right": Guess("discrete")}
        self.agents = self.possible_agents = list(self.games)
        self.observation_spaces = {
            name: game.observation_space for name, game in self.games.items()
        }
        self.action_spaces = {name: game.action_space for name, game in self.games.items()}
        super().__init__()

    def reset(self, *, seed=None, options=None):
        return {name: game.reset(seed=seed)[0] for name, game in self.games.items()}, {}

    def step(self, actions):
        steps = {name: self.games[name].step(action) for name, action in actions.items()}
        seen, rewards, ends, _, infos = ({k: v[n] for k, v in steps.items()} for n in range(5))
        return seen, rewards, ends | {"__all__": all(ends.values())}, {"__all__": False}, infos


class Own(TorchRLModule, ValueFunctionAPI):
    """Takes the raw Dict of `Guess("dict")`, through whichever function its config names."""

    def setup(self):
        self.layer = torch.nn.Linear(4, 4)

    def outputs(self, batch):
        return getattr(torch, self.model_config["function"])(
            self.layer(batch["obs"]["a"].flatten(1))
        )

    def _forward(self, batch, **_):
        return {"action_dist_inputs": 4 * self.outputs(batch)[:, :3]}  # Or sin could never be sure.

    def compute_values(self, batch, embeddings=None):
        return self.outputs(batch)[:, 3]


class Counting(RLlibCallback):
    def on_episode_end(self, *, metrics_logger, **_):
        metrics_logger.log_value("counted", 1, reduce="sum")


class Latecomers(MultiAgentEnv):
    """One agent joins at step 15 of 20, and one never does."""

    def __init__(self):
        self.possible_agents, self.agents = ["early", "late", "absent"], ["early"]
        game = Guess()
        self.observation_spaces = dict.fromkeys(self.possible_agents, game.observation_space)
        self.action_spaces = dict.fromkeys(self.possible_agents, game.action_space)
        super().__init__()

    def observe(self):
        self.agents = ["early", "late"] if self.steps >= 15 else ["early"]
        return {name: self.observation_spaces[name].sample() for name in self.agents}

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observe(), {}

    def step(self, actions):
        self.steps += 1
        rewards = {name: float(action) for name, action in actions.items()}
        return self.observe(), rewards, {"__all__": self.steps == 20}, {"__all__": False}, {}


class Harder(RLlibCallback):
    """Keeps the level itself, and raises it after each iteration: by setting it, or by adding."""

    level = 0

    def on_episode_end(self, *, metrics_logger, **_):
        metrics_logger.log_value(("mine", "score"), 7.0)

    def on_train_result(self, *, algorithm, result, **_):
        self.level = level = self.level + 1
        result["seen"] = result["env_runners"]["episode_return_mean"]

        def promote(runner):
            for env in runner.env.unwrapped.envs:
                env.unwrapped.level = self.raised(env.unwrapped.level, level)

        algorithm.env_runner_group.foreach_env_runner(promote)

    def raised(self, _, level):
        return level


class Adding(Harder):
    def raised(self, before, _):
        return before + 1


class LevelledPair(Pair):
    level = 0

    def step(self, actions):
        seen, _, *rest = super().step(actions)
        return seen, {"left": self.level, "right": -self.level}, *rest


class Waiting(RLlibCallback):
    def on_evaluate_end(self, **_):
        raise AssertionError
