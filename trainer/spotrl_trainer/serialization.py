"""The two forms in which an engine's state is stored.

The array engine's is safetensors, with the structure as JSON in a tensor named `json`, so that
opening it runs no code. RLlib's state holds objects of its own, and must be pickled.
"""

import io
import json
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from gymnasium import spaces

# Cards and pickles name code by where it was when they were written.
_MOVED = {
    "spotrl_trainer.legacy.": "spotrl_trainer.sagemaker_rl.",
    "spotrl_trainer.rllib.": "spotrl_trainer.engines.rllib.",
}
# The default `policy_mapping_fn`, which formats 1 and 2 logged with each episode of several agents.
_RENAMED = dict.fromkeys(
    ["spotrl_trainer.algorithm._own_policy", "spotrl_trainer.rllib.configuration._own_policy"],
    "spotrl_trainer.engines.setup.own_policy",
)
_SPACES: dict[type, Callable[[Any], dict[str, Any]]] = {  # Each one's constructor's arguments.
    spaces.Box: lambda s: {"low": s.low, "high": s.high, "dtype": s.dtype.name},
    spaces.Discrete: lambda s: {"n": s.n, "start": s.start, "dtype": s.dtype.name},
    spaces.MultiDiscrete: lambda s: {"nvec": s.nvec, "start": s.start, "dtype": s.dtype.name},
    spaces.MultiBinary: lambda s: {"n": s.n},
    spaces.Dict: lambda s: {"spaces": list(s.spaces.items())},
    spaces.Tuple: lambda s: {"spaces": s.spaces},
}


@dataclass(frozen=True)
class Format:
    suffix: str
    dumps: Callable[[Any], bytes]
    loads: Callable[[bytes], Any]


def current_name(stored: str) -> str:
    for old, new in _MOVED.items():
        if stored.startswith(old):
            return new + stored.removeprefix(old)
    return stored


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if renamed := _RENAMED.get(f"{module}.{name}"):
            module, _, name = renamed.rpartition(".")
        return super().find_class(current_name(module), name)


def unpickle(file: BinaryIO) -> Any:
    return _Unpickler(file).load()


def _to_safetensors(state: Any) -> bytes:
    tensors: dict[str, Any] = {}

    def plain(value: Any) -> Any:
        """Every JSON object has one key, which says what it stands for."""
        if isinstance(value, np.ndarray | np.generic):
            tensors[name := str(len(tensors))] = np.asarray(value, order="C")
            return {"array" if isinstance(value, np.ndarray) else "scalar": name}
        if isinstance(value, spaces.Space):
            kind = next(kind for kind in _SPACES if isinstance(value, kind))
            return {"space": [kind.__name__, plain(_SPACES[kind](value))]}
        if isinstance(value, dict):
            return {"dict": [[plain(key), plain(item)] for key, item in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": list(map(plain, value))}
        return list(map(plain, value)) if isinstance(value, list) else value

    text = json.dumps(plain(state))
    return safetensors.numpy.save(tensors | {"json": np.frombuffer(text.encode(), np.uint8)})


def _from_safetensors(data: bytes) -> Any:
    tensors = safetensors.numpy.load(data)
    kinds = {kind.__name__: kind for kind in _SPACES}
    readers: dict[str, Callable[[Any], Any]] = {
        "array": lambda name: tensors[name],
        "scalar": lambda name: tensors[name][()],
        "space": lambda pair: kinds[pair[0]](**pair[1]),
        "dict": dict,
        "tuple": tuple,
    }

    def restored(tagged: dict[str, Any]) -> Any:
        ((tag, value),) = tagged.items()
        return readers[tag](value)

    return json.loads(tensors["json"].tobytes(), object_hook=restored)


SAFETENSORS = Format(".safetensors", _to_safetensors, _from_safetensors)
PICKLE = Format(".pkl", pickle.dumps, lambda data: unpickle(io.BytesIO(data)))


def write(folder: Path, name: str, state: Any, form: Format) -> None:
    (folder / f"{name}{form.suffix}").write_bytes(form.dumps(state))


def read(folder: Path, name: str) -> Any:
    """From whichever form is there. Raises FileNotFoundError."""
    form = PICKLE if (folder / f"{name}{PICKLE.suffix}").exists() else SAFETENSORS
    return form.loads((folder / f"{name}{form.suffix}").read_bytes())
