"""The user's observations as the built-in networks take them: one vector, or one image."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from spotrl_trainer.envs.spaces import conforming, leaves, versions
from spotrl_trainer.envs.spaces.leaves import Path, Space

LEAST_PICTURE = 16  # Pixels a side. Beside other things, anything smaller is read as a list.


@dataclass(frozen=True)
class Part:
    space: Any
    brightest: Any = 1  # What it is divided by: one number, or one for each element.
    axes: tuple[int, ...] = ()  # Of an image: its height, its width, and then all its channels.

    @cached_property
    def shape(self) -> tuple[int, ...]:
        if not self.axes:
            return (spaces.flatdim(self.space),)
        height, width, *channels = (self.space.shape[axis] for axis in self.axes)
        return height, width, math.prod(channels)

    def arranged(self, value: Any) -> Any:
        if not isinstance(self.space, spaces.Box):
            return spaces.flatten(self.space, value)
        return np.reshape(np.transpose(value, self.axes) if self.axes else value, self.shape)

    @cached_property
    def divisor(self) -> Any:
        brightest = self.arranged(self.brightest) if np.ndim(self.brightest) else self.brightest
        return np.float32(brightest)

    def encoded(self, value: Any, dtype: Any) -> Any:
        return np.asarray(self.arranged(value), dtype) / self.divisor


@dataclass(frozen=True)
class Observations:
    """One agent's. An exported model does the same inside itself."""

    raw: Space
    as_is: bool = False  # A user's own RLModule gets the observations that it was written for.
    channels: str | None = None  # "first" or "last", if the spec says.
    version: int = versions.NEWEST
    filtered: bool = False

    @cached_property
    def parts(self) -> dict[Path, Part]:
        """In the order in which they are joined: images first, and the mask last."""
        parts = {path: self._part(path, space) for path, space in leaves.of(self.raw).items()}
        return dict(
            sorted(parts.items(), key=lambda item: (leaves.is_mask(item[0]), not item[1].axes))
        )

    @property
    def mask_size(self) -> int:
        sizes = [part.shape[0] for path, part in self.parts.items() if leaves.is_mask(path)]
        return 0 if self.as_is else sum(sizes)

    @property
    def images(self) -> dict[Path, Part]:
        return {} if self.as_is else {path: part for path, part in self.parts.items() if part.axes}

    @cached_property
    def only(self) -> Part | None:
        return next(iter(self.parts.values())) if len(self.parts) == 1 else None

    @cached_property
    def dtype(self) -> Any:
        """Before the filter. In float32, a Unix time would lose its last two minutes."""
        is_image = self.only and self.only.axes
        is_precise = self.filtered and self.version > versions.SECOND and not is_image
        return np.float64 if is_precise else np.float32

    @property
    def unfiltered_space(self) -> Space:
        space: Any = self.space
        return space if self.as_is else spaces.Box(-np.inf, np.inf, space.shape, self.dtype)

    @property
    def space(self) -> Space:
        if self.as_is:
            return self.raw
        shape = self.only.shape if self.only else (self.size,)
        return spaces.Box(-np.inf, np.inf, shape, np.float32)

    @property
    def size(self) -> int:
        return sum(math.prod(part.shape) for part in self.parts.values())

    def encode(self, observation: Any) -> Any:
        if self.as_is:
            return conforming.observation(self.raw, observation)
        dtype = self.dtype
        parts = [part.encoded(leaves.at(observation, at), dtype) for at, part in self.parts.items()]
        return parts[0] if self.only else np.concatenate(parts, axis=None)

    def quick_encoder(self) -> tuple[Callable[[Any], Any] | None, Any]:
        """The encoder, if one is needed, and its rows' dtype. A lone image may stay in uint8."""
        path, part = next(iter(self.parts.items()))
        if self.only and part.axes and np.all(part.divisor == 255) and not self.filtered:
            return lambda observation: part.arranged(leaves.at(observation, path)), np.uint8
        is_vector = isinstance(self.raw, spaces.Box) and len(self.raw.shape) == 1
        return None if is_vector else self.encode, self.dtype

    def _part(self, path: Path, space: Any) -> Part:
        if not isinstance(space, spaces.Box) or leaves.is_mask(path):
            return Part(space)
        rank, divisor = len(space.shape), self._brightest(space) if is_pixels(space) else 1
        if self.version == versions.FIRST:
            scaled = not path or (len(path) == 1 and isinstance(self.raw, spaces.Dict))
            axes = _axes(space.shape, self.channels or "last") if rank == 3 and not path else ()
            return Part(space, divisor if scaled else 1, axes)
        axes = _axes(space.shape, self.channels) if 2 <= rank <= 4 else ()
        large = axes and min(space.shape[axis] for axis in axes[:2]) >= LEAST_PICTURE
        if large and space.dtype == np.uint8 and (rank == 3 or space.high.max() == 255):
            return Part(space, self._brightest(space), axes)
        is_alone = len(leaves.of(self.raw)) == 1
        return Part(space, divisor, axes if rank == 3 and is_alone else ())

    def _brightest(self, space: spaces.Box) -> Any:
        """Planes of 0 and 1 would all but vanish, if they were divided by 255."""
        high = np.maximum(space.high, 1) if self.version > versions.SECOND else np.array(255)
        return high if high.min() < high.max() else int(high.max())


def is_pixels(space: Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8


def _axes(shape: tuple[int, ...], channels: str | None) -> tuple[int, ...]:
    """A fourth axis, in front, is a stack of frames."""
    if len(shape) == 2:
        return 0, 1
    first, middle, last = shape[-3:]
    if channels is None:  # Images are mostly square, and otherwise have few channels.
        channels = "first" if first != middle and (middle == last or first < last) else "last"
    height = len(shape) - (2 if channels == "first" else 3)
    return height, height + 1, *(axis for axis in range(len(shape)) if not 0 <= axis - height < 2)
