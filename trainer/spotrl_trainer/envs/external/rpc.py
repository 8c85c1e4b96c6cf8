"""`env: dm_env_rpc`: a simulator that speaks that protocol, as a Gymnasium environment."""

from contextlib import suppress
from typing import Any

import grpc
import gymnasium as gym
import numpy as np
from dm_env_rpc.v1 import connection, dm_env_adaptor, dm_env_flatten_utils, tensor_utils
from dm_env_rpc.v1 import dm_env_rpc_pb2 as messages
from dm_env_rpc.v1.error import DmEnvRpcError
from dm_env_rpc.v1.spec_manager import SpecManager
from dm_env_rpc.v1.tensor_spec_utils import bounds
from gymnasium import spaces

from spotrl_trainer.errors import UserError

_REWARD, _DISCOUNT, _PICTURE, _INFO = "reward", "discount", "render", "info."
_MOST_CHOICES = 4096
_CHANNEL = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_send_message_length", -1),
]


class RpcEnv(gym.Env[Any, Any]):
    def __init__(
        self,
        address: str,
        observations: list[str] | str | None = None,
        actions: list[str] | str | None = None,
        join: dict[str, Any] | None = None,
        **world: Any,
    ) -> None:
        self._channel = grpc.insecure_channel(address, _CHANNEL)
        self._connection = connection.Connection(self._channel)
        try:
            self._world = dm_env_adaptor.create_world(self._connection, world)
            request = messages.JoinWorldRequest(
                world_name=self._world, settings=_packed(join or {})
            )
            specs = self._connection.send(request).specs
        except DmEnvRpcError as error:
            raise UserError(f"env_config: the simulator refused its settings: {error}") from None
        self._obs_specs = SpecManager(specs.observations)
        self._action_specs = SpecManager(specs.actions)
        offered = sorted(self._obs_specs.names())
        if _REWARD not in offered:
            raise UserError(f"env: the simulator has no observation named {_REWARD}: {offered}")
        self._infos = [name for name in offered if name.startswith(_INFO)]
        plain = [n for n in offered if n not in (_REWARD, _DISCOUNT, _PICTURE, *self._infos)]
        self._obs_spaces = _spaces("observations", self._obs_specs, observations or plain)
        actions = actions or sorted(self._action_specs.names())
        self._action_spaces = _spaces("actions", self._action_specs, actions)
        self.observation_space = _whole(self._obs_spaces)
        self.action_space = _whole(self._action_spaces)
        self._requested = {_REWARD, *self._infos, *self._obs_spaces}
        self._last: dict[str, Any] = {}
        self._takes_seed = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None and self._takes_seed:
            try:
                self._connection.send(messages.ResetRequest(settings=_packed({"seed": int(seed)})))
            except DmEnvRpcError:  # The protocol has no seed of its own.
                self._takes_seed = False
        if seed is None or not self._takes_seed:
            self._connection.send(messages.ResetRequest())
        observation, *_, info = self._step({})
        return observation, info

    def step(self, action: Any) -> Any:
        if len(self._action_spaces) == 1:
            action = dict.fromkeys(self._action_spaces, action)
        typed = {name: self._typed(name, value) for name, value in action.items()}
        return self._step(self._action_specs.pack(typed))

    def render(self) -> Any:
        """Frames are requested only after the first call, which therefore gives a black one."""
        if _PICTURE not in self._obs_specs.names():
            raise ValueError(f"the simulator has no observation named {_PICTURE}")
        self._requested.add(_PICTURE)
        black = np.zeros(self._obs_specs.name_to_spec(_PICTURE).shape, np.uint8)
        return self._last.get(_PICTURE, black)

    def close(self) -> None:
        with suppress(DmEnvRpcError, grpc.RpcError, ValueError):
            self._connection.send(messages.LeaveWorldRequest())
            self._connection.send(messages.DestroyWorldRequest(world_name=self._world))
        self._channel.close()

    def _step(self, actions: dict[int, Any]) -> Any:
        uids = map(self._obs_specs.name_to_uid, self._requested)
        reply = self._connection.send(
            messages.StepRequest(actions=actions, requested_observations=uids)
        )
        last = self._last = self._obs_specs.unpack(reply.observations)
        obs = {name: last[name] for name in self._obs_spaces}
        return (
            obs if len(obs) > 1 else obs.popitem()[1],
            last[_REWARD],
            reply.state == messages.TERMINATED,
            reply.state == messages.INTERRUPTED,
            {name.removeprefix(_INFO): last[name] for name in self._infos},
        )

    def _typed(self, name: str, value: Any) -> Any:
        """A server refuses an action that is outside its bounds, even by rounding."""
        space, spec = self._action_spaces[name], self._action_specs.name_to_spec(name)
        if isinstance(space, spaces.Box):
            value = np.clip(value, space.low, space.high)
        return np.asarray(value, tensor_utils.data_type_to_np_type(spec.dtype)).reshape(spec.shape)


def _packed(settings: dict[str, Any]) -> dict[str, Any]:
    flat = dm_env_flatten_utils.flatten_dict(settings, ".", strict=False)
    return {name: tensor_utils.pack_tensor(value) for name, value in flat.items()}


def _whole(parts: dict[str, Any]) -> Any:
    return spaces.Dict(parts) if len(parts) > 1 else next(iter(parts.values()))


def _spaces(key: str, specs: Any, names: list[str] | str) -> dict[str, Any]:
    names = [names] if isinstance(names, str) else names
    if not names or set(names) - set(specs.names()):
        have = ", ".join(sorted(specs.names())) or "none"
        raise UserError(f"env_config.{key}: cannot be {names}; the simulator has {have}")
    return {name: _space(key, specs.name_to_spec(name)) for name in names}


def _space(key: str, spec: Any) -> spaces.Space[Any]:
    shape = tuple(spec.shape)
    if spec.dtype in (messages.STRING, messages.PROTO) or min(shape, default=0) < 0:
        remedy = f"list the others in env_config.{key}"
        raise UserError(f"env: the simulator's {spec.name} is no array of a fixed size; {remedy}")
    dtype = np.dtype(tensor_utils.data_type_to_np_type(spec.dtype))
    if dtype.kind == "b":
        return spaces.MultiBinary(shape) if shape else spaces.Discrete(2)
    low, high = (limits := bounds(spec)).min, limits.max
    if dtype.kind == "f":
        low = low if spec.HasField("min") else -np.inf
        high = high if spec.HasField("max") else np.inf
    elif not shape and int(high) - int(low) < _MOST_CHOICES and spec.HasField("max"):
        return spaces.Discrete(int(high) - int(low) + 1, start=int(low))
    shape = shape or (1,)
    low, high = (np.broadcast_to(bound, shape).astype(dtype) for bound in (low, high))
    return spaces.Box(low, high, shape, dtype.type)
