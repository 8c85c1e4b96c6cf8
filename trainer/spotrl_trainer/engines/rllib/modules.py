"""Fits an algorithm's network to an environment, or says why it cannot be."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.algorithms.sac.torch.default_sac_torch_rl_module import DefaultSACTorchRLModule
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from spotrl_trainer.engines.rllib import networks
from spotrl_trainer.engines.rllib.ddpg import DDPGModule
from spotrl_trainer.engines.rllib.masking import MASKED
from spotrl_trainer.envs import agents, making
from spotrl_trainer.envs.spaces import encoding, leaves, masks, versions
from spotrl_trainer.envs.spaces.actions import Actions
from spotrl_trainer.envs.spaces.encoding import Encoding
from spotrl_trainer.envs.spaces.leaves import MASK, Space
from spotrl_trainer.envs.spaces.observations import Observations
from spotrl_trainer.errors import UserError

_MASKS_NEED = "PPO, APPO, IMPALA or DQN, and discrete actions with an entry for each choice"
# By network: the most values of an integer Box that it takes as choices, and what it can do.
_LIMITED = {
    DefaultDQNTorchRLModule: (4096, spaces.Discrete, "one discrete choice"),
    DefaultSACTorchRLModule: (
        0,
        spaces.Discrete | spaces.Box,
        "amounts that have bounds, or one choice",
    ),
    DDPGModule: (0, spaces.Box, "amounts that have bounds"),
}
_USUAL = 32, spaces.Space, ""


@dataclass(frozen=True)
class Fitter:
    algorithm: str
    module: Any
    is_own: bool
    channels: str | None
    version: int  # Of the encoding.
    filtered: bool
    screening: bool  # Whether to refuse what would be ignored, or train wrongly.

    @property
    def _is_first(self) -> bool:
        return self.version == versions.FIRST

    def encodings(self, env: Any, notes: list[str]) -> tuple[dict[Any, int], dict[Any, Encoding]]:
        """By agent: the size of a mask to add to its observations, and their encoding with it."""
        by_agent = making.agent_spaces(env)
        for both in [] if self._is_first else by_agent.values():
            encoding.require_fixed_size(*both)
        added = self._masks_to_add(env, notes)
        return added, {
            agent: self._encoding(
                masks.widened(seen, added[agent]) if agent in added else seen, done
            )
            for agent, (seen, done) in by_agent.items()
        }

    @property
    def squashes(self) -> bool:
        """Whether its amounts run from -1 to 1, and reach the rest only by being scaled."""
        return self.module in (DDPGModule, DefaultSACTorchRLModule)

    def network(self, settings: dict[str, Any], encodings: list[Encoding]) -> dict[str, Any]:
        """RLlib gives a lone image no `fcnet`, so those layers go after the convolutions."""
        only_images = all(e.observations.only and e.observations.images for e in encodings)
        if (
            self.version <= versions.SECOND
            or not only_images
            or self.module not in networks.CATALOGS
        ):
            return settings
        moved = dict(settings)
        if layers := moved.pop("fcnet_hiddens", None):
            moved["head_fcnet_hiddens"] = [*layers, *moved.get("head_fcnet_hiddens", ())]
        if "fcnet_activation" in moved and layers and "head_fcnet_activation" not in moved:
            moved["head_fcnet_activation"] = moved.pop("fcnet_activation")
        return moved

    def _masks_to_add(self, env: Any, notes: list[str]) -> dict[Any, int]:
        by_agent = making.agent_spaces(env)
        choices = {a: self._actions(done).mask_size for a, (_, done) in by_agent.items()}
        lacking = [a for a, (seen, _) in by_agent.items() if not _has_mask(seen)]
        offered = _first_masks(env, choices) if any(choices[agent] for agent in lacking) else {}
        sizes = {a: masks.size(offered[a]) for a in lacking if offered.get(a) is not None}
        usable = self.module in MASKED and not self.is_own and not self._is_first
        added = {agent: size for agent, size in sizes.items() if usable and size == choices[agent]}
        if sizes != added:
            why = "an earlier release began these networks" if self._is_first else ""
            why = why or f"that needs a built-in network of {_MASKS_NEED}"
            notes.append(f"the environment's action mask is not used: {why}")
        elif added:
            notes.append(f"the environment's action mask is used, and is the model's input {MASK}")
        return added

    def _encoding(self, observations: Space, actions: Space) -> Encoding:
        seen = Observations(observations, self.is_own, self.channels, self.version, self.filtered)
        done, (_, kind, needs) = self._actions(actions), _LIMITED.get(self.module, _USUAL)
        unbounded = isinstance(done.space, spaces.Box) and not done.space.is_bounded()
        needs_bounds = self.module is DDPGModule or (self.screening and self.squashes)
        if not isinstance(done.space, kind) or (unbounded and needs_bounds):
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
        usual = self.is_own or self._is_first
        return RLModuleSpec(
            MASKED[self.module] if seen.mask_size else self.module,
            seen.space,
            encoded.actions.space,
            model_config={networks.IMAGES: images} if images else None,
            catalog_class=None if usual else networks.CATALOGS.get(self.module),
        )

    def notes(self, encoded: Encoding, network: dict[str, Any]) -> Iterator[str]:
        """How images are read."""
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
        if network.get("free_log_std") and not isinstance(actions, spaces.Box):
            raise UserError("config.model_config.free_log_std: needs actions that are all amounts")

    def ignored(self, network: dict[str, Any], encodings: list[Encoding]) -> Iterator[str]:
        """The settings that no policy's spaces give anything to do."""
        if self.module not in networks.CATALOGS or self.is_own:
            return
        seen = [encoding.observations for encoding in encodings]
        names = [f"model_config.{name}" for name in network]
        if not any(each.images for each in seen):
            idle = [name for name in names if ".conv_" in name]
            for name in idle + (["image_channels"] if self.channels else []):
                yield f"config.{name}: would be ignored, since there is no image; remove it"
        elif all(each.images and each.only for each in seen):
            for name in (name for name in names if ".fcnet_" in name):
                yield f"config.{name}: would be ignored with a lone image; see `head_fcnet_*`"

    def _actions(self, space: Space) -> Actions:
        most_choices = _LIMITED.get(self.module, _USUAL)[0]
        return Actions(space, most_choices, self.is_own or self._is_first, self.version)


def _has_mask(observations: Space) -> bool:
    return any(map(leaves.is_mask, leaves.of(observations)))


def _first_masks(env: Any, choices: dict[Any, int]) -> dict[Any, Any]:
    if not isinstance(env, agents.Agents):
        return {None: masks.first_of(env)}
    infos = env.reset()[1]
    offered = {agent: info[MASK] for agent, info in infos.items() if MASK in info}
    # Where agents take turns, the first speaks for all. Nothing is lost if another has no mask.
    return offered and {agent: [1] * size for agent, size in choices.items() if size} | offered
