"""Fits an algorithm's network to an environment, or says why it cannot be."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces

from spotrl_trainer.envs import agents, making
from spotrl_trainer.envs.spaces import encoding, leaves, masks, versions
from spotrl_trainer.envs.spaces.actions import Actions
from spotrl_trainer.envs.spaces.encoding import Encoding
from spotrl_trainer.envs.spaces.leaves import MASK, Space
from spotrl_trainer.envs.spaces.observations import Observations
from spotrl_trainer.errors import UserError

_MASKS_NEED = "PPO, APPO, IMPALA or DQN, and discrete actions with an entry for each choice"
# RLlib's own, by an image's side, which networks of encoding version 1 have.
_FIRST_FILTERS = {
    96: [[16, 8, 4], [32, 4, 2], [256, 11, 2]],
    84: [[16, 8, 4], [32, 4, 2], [256, 11, 1]],
    64: [[16, 4, 2], [32, 4, 2], [64, 4, 2], [128, 4, 2]],
    42: [[16, 4, 2], [32, 4, 2], [256, 11, 1]],
    10: [[16, 5, 2], [32, 5, 2]],
}


@dataclass(frozen=True)
class Family:
    """What a kind of network can take and do. The defaults are those of a user's own."""

    actions: tuple[type, ...] = (spaces.Space,)
    needs: str = ""  # Those actions, in words.
    most_choices: int = 32  # An integer Box with more values counts as continuous.
    masks: bool = False
    convolves: bool = False
    squashes: bool = False  # Its actions go through tanh, so other bounds need scaling.


ACTOR_CRITIC = Family(masks=True, convolves=True)
Q_NETWORK = Family((spaces.Discrete,), "one discrete choice", 4096, masks=True, convolves=True)
SOFT_ACTOR_CRITIC = Family(
    (spaces.Discrete, spaces.Box),
    "amounts that have bounds, or one choice",
    0,
    convolves=True,
    squashes=True,
)
DETERMINISTIC = Family((spaces.Box,), "amounts that have bounds", 0, squashes=True)
FAMILIES: dict[str | None, Family] = {
    **dict.fromkeys(["PPO", "APPO", "IMPALA"], ACTOR_CRITIC),
    **dict.fromkeys(["DDPG", "TD3"], DETERMINISTIC),
    "DQN": Q_NETWORK,
    "SAC": SOFT_ACTOR_CRITIC,
}


def conv_filters_for(image: Sequence[int], version: int = versions.NEWEST) -> list[list[Any]]:
    """At 84 by 84 they are those of Mnih et al. (2015). The last one spans all that is left."""
    if version == versions.FIRST and image[0] in _FIRST_FILTERS:
        return _FIRST_FILTERS[image[0]]
    sides, layers = list(image), []

    def add(depth: int, kernel: int, stride: int) -> None:
        kernels = [min(kernel, side) for side in sides]
        layers.append([depth, kernels, stride, "valid"])
        sides[:] = [(side - size) // stride + 1 for side, size in zip(sides, kernels, strict=True)]

    small = max(sides) <= 16
    if min(sides) >= 64:
        add(32, 8, 4)
    elif small:
        add(16, 3, 1)
    else:
        add(32, 4, 2)
    while max(sides) > 14:
        add(64, 4, 2)
    add(32 if small else 64, 3, 1)
    add(128 if small else 512, max(sides), 1)
    return layers


@dataclass(frozen=True)
class Fitter:
    algorithm: str
    family: Family
    is_own: bool  # Whether the network is the user's.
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
        if not self._is_first:
            for obs, acts in by_agent.values():
                encoding.require_fixed_size(obs, acts)
        added = self._masks_to_add(env, notes)
        return added, {
            agent: self._encoding(masks.widened(obs, added[agent]) if agent in added else obs, acts)
            for agent, (obs, acts) in by_agent.items()
        }

    def network(self, settings: dict[str, Any], encodings: list[Encoding]) -> dict[str, Any]:
        """RLlib gives a lone image no `fcnet`, so those layers go after the convolutions."""
        only_images = all(e.observations.only and e.observations.images for e in encodings)
        if self.version <= versions.SECOND or not only_images or not self.family.convolves:
            return settings
        moved = dict(settings)
        if layers := moved.pop("fcnet_hiddens", None):
            moved["head_fcnet_hiddens"] = [*layers, *moved.get("head_fcnet_hiddens", ())]
        if "fcnet_activation" in moved and layers and "head_fcnet_activation" not in moved:
            moved["head_fcnet_activation"] = moved.pop("fcnet_activation")
        return moved

    def _masks_to_add(self, env: Any, notes: list[str]) -> dict[Any, int]:
        by_agent = making.agent_spaces(env)
        choices = {a: self._actions(acts).mask_size for a, (_, acts) in by_agent.items()}
        lacking = [a for a, (obs, _) in by_agent.items() if not _has_mask(obs)]
        offered = _first_masks(env, choices) if any(choices[agent] for agent in lacking) else {}
        sizes = {a: masks.size(offered[a]) for a in lacking if offered.get(a) is not None}
        usable = self.family.masks and not self.is_own and not self._is_first
        added = {agent: size for agent, size in sizes.items() if usable and size == choices[agent]}
        if sizes != added:
            why = f"that needs a built-in network of {_MASKS_NEED}"
            if self._is_first:
                why = "an earlier release began these networks"
            notes.append(f"the environment's action mask is not used: {why}")
        elif added:
            notes.append(f"the environment's action mask is used, and is the model's input {MASK}")
        return added

    def _encoding(self, observations: Space, actions: Space) -> Encoding:
        obs = Observations(observations, self.is_own, self.channels, self.version, self.filtered)
        acts, family = self._actions(actions), self.family
        unbounded = isinstance(acts.space, spaces.Box) and not acts.space.is_bounded()
        needs_bounds = family == DETERMINISTIC or (self.screening and family.squashes)
        if not isinstance(acts.space, family.actions) or (unbounded and needs_bounds):
            raise UserError(
                f"algorithm: {self.algorithm} cannot take the actions {actions}, since it needs "
                f"{family.needs}; use PPO, which takes any, or change them in `env_wrappers`"
            )
        if obs.mask_size and (not self.family.masks or obs.mask_size != acts.mask_size):
            raise UserError(f"{MASK} needs {_MASKS_NEED}; otherwise bring a `config.rl_module`")
        return Encoding(obs, acts)

    def notes(self, encoded: Encoding, network: dict[str, Any]) -> Iterator[str]:
        """How images are read. It also refuses `free_log_std` with discrete actions."""
        obs, actions = encoded.observations, encoded.actions.space
        if self.family == DETERMINISTIC and obs.images:
            yield f"{self.algorithm} has no convolutions, so it reads an image as a list of numbers"
        if not self.family.convolves or self.is_own:
            return
        for path, part in obs.images.items():
            name = f"{leaves.dotted('observation', *path)} {part.space.shape}"
            note = "{} is read as an image of {} by {} with {} channels".format(name, *part.shape)
            if len(part.axes) > 2:
                side = "first" if part.axes[1] == len(part.axes) - 1 else "last"
                note += f", which come {side} (config.image_channels)"
            yield note
        if network.get("free_log_std") and not isinstance(actions, spaces.Box):
            raise UserError("config.model_config.free_log_std: needs actions that are all amounts")

    def ignored(self, network: dict[str, Any], encodings: list[Encoding]) -> Iterator[str]:
        """A message for each setting that has no effect with any policy's spaces."""
        if not self.family.convolves or self.is_own:
            return
        obs = [encoding.observations for encoding in encodings]
        names = [f"model_config.{name}" for name in network]
        if not any(o.images for o in obs):
            idle = [name for name in names if ".conv_" in name]
            for name in idle + (["image_channels"] if self.channels else []):
                yield f"config.{name}: would be ignored, since there is no image; remove it"
        elif all(o.images and o.only for o in obs):
            for name in (name for name in names if ".fcnet_" in name):
                yield f"config.{name}: would be ignored with a lone image; see `head_fcnet_*`"

    def _actions(self, space: Space) -> Actions:
        return Actions(space, self.family.most_choices, self.is_own or self._is_first, self.version)


def _has_mask(observations: Space) -> bool:
    return any(map(leaves.is_mask, leaves.of(observations)))


def _first_masks(env: Any, choices: dict[Any, int]) -> dict[Any, Any]:
    if not isinstance(env, agents.Agents):
        return {None: masks.first_of(env)}
    infos = env.reset()[1]
    offered = {agent: info[MASK] for agent, info in infos.items() if MASK in info}
    # Where agents take turns, the first speaks for all. Nothing is lost if another has no mask.
    return offered and {agent: [1] * size for agent, size in choices.items() if size} | offered
