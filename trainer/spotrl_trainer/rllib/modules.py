"""Fits an algorithm's network to an environment, or says why it cannot be."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.algorithms.sac.torch.default_sac_torch_rl_module import DefaultSACTorchRLModule
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from spotrl_trainer.envs import agents, encoding, leaves, making, masks
from spotrl_trainer.envs.actions import Actions
from spotrl_trainer.envs.encoding import Encoding
from spotrl_trainer.envs.leaves import MASK, Space
from spotrl_trainer.envs.observations import Observations
from spotrl_trainer.errors import UserError
from spotrl_trainer.rllib import networks
from spotrl_trainer.rllib.ddpg import DDPGModule
from spotrl_trainer.rllib.masking import MASKED

_MASKS_NEED = "PPO, APPO, IMPALA or DQN, and discrete actions with an entry for each choice"
# By network: the most values of an integer Box that it takes as choices, and what it can do.
_LIMITED = {
    DefaultDQNTorchRLModule: (4096, spaces.Discrete, "one discrete choice"),
    DefaultSACTorchRLModule: (0, spaces.Discrete | spaces.Box, "amounts, or one discrete choice"),
    DDPGModule: (0, spaces.Box, "amounts that have bounds"),
}
_USUAL = 32, spaces.Space, ""


@dataclass(frozen=True)
class Fitter:
    algorithm: str
    module: Any
    is_own: bool
    channels: str | None
    first_release: bool

    def encodings(self, env: Any, notes: list[str]) -> tuple[dict[Any, int], dict[Any, Encoding]]:
        """By agent: the size of a mask to add to its observations, and their encoding with it."""
        by_agent = making.agent_spaces(env)
        for both in [] if self.first_release else by_agent.values():
            encoding.require_fixed_size(*both)
        added = self._masks_to_add(env, notes)
        return added, {
            agent: self._encoding(
                masks.widened(seen, added[agent]) if agent in added else seen, done
            )
            for agent, (seen, done) in by_agent.items()
        }

    def _masks_to_add(self, env: Any, notes: list[str]) -> dict[Any, int]:
        by_agent = making.agent_spaces(env)
        choices = {a: self._actions(done).mask_size for a, (_, done) in by_agent.items()}
        lacking = [a for a, (seen, _) in by_agent.items() if not _has_mask(seen)]
        offered = _first_masks(env, choices) if any(choices[agent] for agent in lacking) else {}
        sizes = {a: masks.size(offered[a]) for a in lacking if offered.get(a) is not None}
        usable = self.module in MASKED and not self.is_own and not self.first_release
        added = {agent: size for agent, size in sizes.items() if usable and size == choices[agent]}
        if sizes != added:
            why = "an earlier release began these networks" if self.first_release else ""
            why = why or f"that needs a built-in network of {_MASKS_NEED}"
            notes.append(f"the environment's action mask is not used: {why}")
        elif added:
            notes.append(f"the environment's action mask is used, and is the model's input {MASK}")
        return added

    def _encoding(self, observations: Space, actions: Space) -> Encoding:
        seen = Observations(observations, self.is_own, self.channels, self.first_release)
        done, (_, kind, needs) = self._actions(actions), _LIMITED.get(self.module, _USUAL)
        unbounded = isinstance(done.space, spaces.Box) and not done.space.is_bounded()
        if not isinstance(done.space, kind) or (unbounded and self.module is DDPGModule):
            raise UserError(
                f"algorithm: {self.algorithm} cannot take the actions {actions}, since it needs "
                f"{needs}; use PPO, which takes any, or change them in `env_wrappers`"
            )
        if seen.mask_size and (self.module not in MASKED or seen.mask_size != done.mask_size):
            raise UserError(f"{MASK} needs {_MASKS_NEED}; otherwise bring a `config.rl_module`")
        return Encoding(seen, done)

    def module_spec(self, encoded: Encoding) -> Any:
        seen = encoded.observations
        images = [] if seen.only else [part.shape for part in seen.images.values()]
        usual = self.is_own or self.first_release
        return RLModuleSpec(
            MASKED[self.module] if seen.mask_size else self.module,
            seen.space,
            encoded.actions.space,
            model_config={networks.IMAGES: images} if images else None,
            catalog_class=None if usual else networks.CATALOGS.get(self.module),
        )

    def notes(self, encoded: Encoding, network: dict[str, Any]) -> Iterator[str]:
        """How images are read, and which of the settings in `network` these spaces leave idle."""
        seen, actions = encoded.observations, encoded.actions.space
        if self.module is DDPGModule and seen.images:
            yield f"{self.algorithm} has no convolutions, so it reads an image as a list of numbers"
        if self.module not in networks.CATALOGS or self.is_own:
            return
        for path, part in seen.images.items():
            side = "first" if part.axes[1] == len(part.axes) - 1 > 1 else "last"
            yield (
                f"{leaves.dotted('observation', *path)} {part.space.shape} is read as an image of "
                "{} by {} with {} channels".format(*part.shape)
                + f", which come {side} (config.image_channels)" * (len(part.axes) > 2)
            )
        idle = "fcnet_" if seen.images and seen.only else None if seen.images else "conv_"
        for name in [name for name in network if idle and name.startswith(idle)]:
            why = "use head_fcnet_hiddens with an image" if seen.images else "there is no image"
            yield f"config.model_config.{name} has no effect: {why}"
        if self.channels and not seen.images:
            yield "config.image_channels has no effect: there is no image"
        if network.get("free_log_std") and not isinstance(actions, spaces.Box):
            raise UserError("config.model_config.free_log_std: needs actions that are all amounts")

    def _actions(self, space: Space) -> Actions:
        most_choices = _LIMITED.get(self.module, _USUAL)[0]
        return Actions(space, most_choices, apart=self.is_own or self.first_release)


def _has_mask(observations: Space) -> bool:
    return any(map(leaves.is_mask, leaves.of(observations)))


def _first_masks(env: Any, choices: dict[Any, int]) -> dict[Any, Any]:
    if not isinstance(env, agents.Agents):
        return {None: masks.first_of(env)}
    infos = env.reset()[1]
    offered = {agent: info[MASK] for agent, info in infos.items() if MASK in info}
    # Where agents take turns, the first speaks for all. Nothing is lost if another has no mask.
    return offered and {agent: [1] * size for agent, size in choices.items() if size} | offered
