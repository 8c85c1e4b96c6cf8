"""Plays a fetched model on this machine."""

import json
import sys
import warnings
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path

from spotrl_contract.errors import RefusedError, SpotrlError


def evaluate(
    model: str | Path, episodes: int = 20, source: Iterable[str | Path] = ()
) -> list[float]:
    """The return of each episode. They are seeded 0, 1, 2 and so on."""
    try:
        from spotrl_trainer.envs import allowance, packages
        from spotrl_trainer.export import playback
        from spotrl_trainer.machine import output_throttle
    except ModuleNotFoundError as error:
        raise SpotrlError(
            f"playing a model needs {error.name}: install gymnasium and onnxruntime"
        ) from None
    folders = [
        path for path in (Path(model), Path(model) / "model") if (path / playback.CARD).exists()
    ]
    if not folders:
        raise RefusedError(
            f"{model} has no {playback.CARD}; name the `model` folder of a fetched run"
        )
    before = list(sys.path)
    sys.path[:0] = map(str, source)
    try:
        with redirect_stdout(output_throttle.Throttled(sys.stderr)):
            card = json.loads((folders[0] / playback.CARD).read_text())
            played = playback.play(folders[0], card, episodes)
    except packages.MissingPackageError as error:
        remedy = "install that here, or name your own code with --source"
        raise SpotrlError(f"this model's environment needs {error.packages}; {remedy}") from None
    finally:
        sys.path[:] = before
    if played.was_cut:
        warnings.warn(allowance.note("this model"), stacklevel=2)
    return played.returns
