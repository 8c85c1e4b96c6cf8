"""Plays a fetched model on this machine."""

import json
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from spotrl_contract.errors import RefusedError, SpotrlError
from spotrl_contract.spec.overrides import override
from spotrl_contract.spec.parse import scalars
from spotrl_contract.spec.parse.document import Document
from spotrl_trainer.errors import SimulatorError


def evaluate(
    model: str | Path,
    episodes: int = 20,
    source: Iterable[str | Path] = (),
    *,
    overrides: Mapping[str, Any] | None = None,
    video: str | Path | None = None,
) -> list[float]:
    """The return of each episode. They are seeded 0, 1, 2 and so on."""
    check(overrides, video)
    with needing("gymnasium and onnxruntime"):
        from spotrl_trainer.envs import episode_limit
        from spotrl_trainer.envs.compat import packages
        from spotrl_trainer.evaluate import playback
        from spotrl_trainer.node import output_throttle
    places = [p for p in (Path(model), Path(model) / "model") if (p / playback.CARD).exists()]
    if not places:
        raise RefusedError(
            f"{model} has no {playback.CARD}; name the `model` folder of a fetched run"
        )
    card = json.loads((places[0] / playback.CARD).read_text())
    card["env_config"] = _changed(card["env_config"], overrides or {})
    before = list(sys.path)
    folders = [Path(address).resolve() for address in source]
    sys.path[:0] = map(str, folders)
    place, film = places[0].resolve(), Path(video).resolve() if video else None
    working = folders[0] if folders and "simulator" in card else Path.cwd()
    try:
        with chdir(working), redirect_stdout(output_throttle.Throttled(sys.stderr)):
            played = playback.play(place, card, episodes, video=film)
    except SimulatorError as error:
        raise SpotrlError(f"{str(error).strip()}; name its folder with --source") from None
    except packages.MissingPackageError as error:
        remedy = "install that here, or name your own code with --source"
        raise SpotrlError(f"this model's environment needs {error.packages}; {remedy}") from None
    finally:
        sys.path[:] = before
    cut = [episode_limit.note("this model")] if played.was_cut else []
    for note in cut + played.notes:
        warnings.warn(note, stacklevel=2)
    return played.returns


def check(overrides: Mapping[str, Any] | None, video: str | Path | None) -> None:
    for key in overrides or {}:
        if key.partition(".")[0] != "env_config":
            raise RefusedError(f"--set {key}: only keys under env_config can change how it plays")
    if video and (Path(video).suffix.lower() != ".mp4" or Path(video).is_dir()):
        raise RefusedError(f"--video {video}: must name a file that ends in .mp4")


def _changed(env_config: Any, overrides: Mapping[str, Any]) -> Any:
    changed = Document({"env_config": scalars.untagged(env_config)})
    for key, value in overrides.items():
        override(changed, key, value)
    return scalars.tagged(changed.value["env_config"])


@contextmanager
def needing(what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise SpotrlError(f"playing a model needs {error.name}: install {what}") from None
