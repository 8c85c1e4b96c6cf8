"""Dicts and Tuples of any depth, as their leaves: each has a path and, in a model, a name."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gymnasium import spaces

Space = spaces.Space[Any]
Path = tuple[Any, ...]

MASK = "action_mask"
STATE_IN, STATE_OUT = "state_in", "state_out"


def of(space: Space) -> dict[Path, Any]:
    return dict(_walk(space, ()))


def _walk(space: Space, path: Path) -> Iterator[tuple[Path, Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        members = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, member in members:
            yield from _walk(member, (*path, key))
    else:
        yield path, space


def is_mask(path: Path) -> bool:
    """A mask may have a part for each of several choices."""
    return path[:1] == (MASK,)


def at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def nested(
    space: Space,
    values: Mapping[Path, Any],
    kinds: tuple[Callable[..., Any], Callable[..., Any]] = (dict, tuple),
    path: Path = (),
) -> Any:
    """The values in the space's own structure, of which `kinds` make the Dicts and Tuples."""
    if isinstance(space, spaces.Dict):
        return kinds[0]([(k, nested(s, values, kinds, (*path, k))) for k, s in space.items()])
    if isinstance(space, spaces.Tuple):
        return kinds[1]([nested(s, values, kinds, (*path, n)) for n, s in enumerate(space)])
    return values[path]


def dotted(*path: Any) -> str:
    return ".".join(map(str, path))


def output_names(actions: Space) -> dict[Path, str]:
    return {path: dotted("action", *path) for path in of(actions)}


def input_names(observations: Space, actions: Space) -> dict[Path, str]:
    """A Dict's keys stand alone, unless an output has that name."""
    taken = {*output_names(actions).values(), "probabilities"}
    is_dict = isinstance(observations, spaces.Dict)

    def name(path: Path) -> str:
        own = dotted(*path)
        free = own not in taken and not f"{own}_".startswith((f"{STATE_IN}_", f"{STATE_OUT}_"))
        return own if free and is_dict else dotted("observation", *path)

    return {path: name(path) for path in of(observations)}
