"""Plays a fetched model on this machine."""

import json
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from spotrl.artifacts.loading import find, folder_of
from spotrl_contract.errors import RefusedError, SpotrlError
from spotrl_contract.protocol import keys
from spotrl_contract.spec.overrides import override
from spotrl_contract.spec.parse.document import Document
from spotrl_contract.spec.schema.model import RANDOM
from spotrl_contract.text import figure
from spotrl_trainer.errors import BaselineError, SimulatorError

Place = str | Path

NO_BASELINE = "must be random, a baseline's name, a rule like module:function, a run or a model"


class Evaluation(list[float]):
    """The return of each episode. `info` and `baselines` are as in a model's card."""

    info: dict[str, float]
    baselines: dict[str, dict[str, Any]]
    verdict: str

    @property
    def lines(self) -> Iterator[str]:
        from spotrl_trainer.evaluate import verdicts

        spread = f"{figure(fmean(self))} ± {figure(pstdev(self))}"
        yield f"return {spread} over {len(self)} episodes (± is their standard deviation)"
        for key, mean in self.info.items():
            yield f"{key} {figure(mean)}"
            for name, entry in self.baselines.items():
                if info := entry.get("info", {}).get(key):
                    gap = f"difference {figure(info['difference'])}, {verdicts.with_interval(info)}"
                    yield f"  {verdicts.label(name)}: {figure(info['mean'])} ({gap})"
        for name, entry in self.baselines.items():
            for seat, games in entry.get("seats", {}).items():
                yield f"as {seat} against {verdicts.label(name)}: {verdicts.outcomes(games)}"
        yield self.verdict


@dataclass(frozen=True)
class Order:
    """What to play, with every path made absolute."""

    episodes: int | None
    seed: int | None = None
    against: dict[str, str] | None = None  # By name: `random`, a rule, or an ONNX file.
    overrides: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Path] = field(default_factory=dict)
    video: Path | None = None
    trace: Path | None = None
    baselines: dict[str, str] | None = None  # The run's own, played if there is no `against`.

    @classmethod
    def of(
        cls,
        episodes: int | None,
        *,
        seed: int | None = None,
        against: Place | Iterable[Place] = (),
        overrides: Mapping[str, Any] | None = None,
        inputs: Mapping[str, Place] | None = None,
        video: Place | None = None,
        trace: Place | None = None,
    ) -> "Order":
        for key in overrides or {}:
            if key.partition(".")[0] != "env_config":
                raise RefusedError(
                    f"--set {key}: only keys under env_config can change how it plays"
                )
        if (episodes is not None and episodes < 1) or not 0 <= (seed or 0) < 2**31:
            raise RefusedError(f"--episodes must be 1 or more, and --seed from 0 to {2**31 - 1}")
        folders = {name: Path(path).expanduser().resolve() for name, path in (inputs or {}).items()}
        for name, folder in folders.items():
            if not folder.is_dir():
                raise RefusedError(f"--input {name}: {folder} is not a folder")
        named = map(str, [against] if isinstance(against, str | Path) else against)
        return cls(
            episodes,
            seed,
            {name: _baseline(name) for name in named} or None,
            dict(overrides or {}),
            folders,
            _output("--video", video, ".mp4"),
            _output("--trace", trace, ".csv"),
        )


def _output(flag: str, place: Place | None, suffix: str) -> Path | None:
    if place and (Path(place).suffix.lower() != suffix or Path(place).is_dir()):
        raise RefusedError(f"{flag} {place}: must name a file that ends in {suffix}")
    return Path(place).resolve() if place else None


def _baseline(name: str) -> str:
    file, _, inner = name.rpartition(":")
    if file.endswith(".py"):
        return f"{Path(file).resolve()}:{inner}"
    return str(folder / keys.ONNX_MODEL) if name != RANDOM and (folder := find(name)) else name


def evaluate(
    model: Place, episodes: int | None = None, source: Iterable[Place] = (), **options: Any
) -> Evaluation:
    """The episodes are those of the export's test, unless `seed` gives the first one's seed.

    The options are `seed`, `against`, `overrides`, `inputs`, `video` and `trace`.
    """
    found, notes = play(folder_of(model), Order.of(episodes, **options), source)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return found


def play(folder: Path, order: Order, source: Iterable[Place] = ()) -> tuple[Evaluation, list[str]]:
    try:
        from spotrl_trainer.envs.compat import packages
        from spotrl_trainer.envs.env_spec import EnvSpec
        from spotrl_trainer.evaluate import comparing
        from spotrl_trainer.node import output_throttle
    except ModuleNotFoundError as error:
        remedy = "install gymnasium and onnxruntime"
        raise SpotrlError(f"playing a model needs {error.name}: {remedy}") from None
    card = json.loads((folder / keys.CARD).read_text())
    env = EnvSpec.of_card(card)
    changed = Document({"env_config": env.config})
    for key, value in order.overrides.items():
        override(changed, key, value)
    known = order.baselines or card.get("rules", {}) | {RANDOM: RANDOM}
    against = {n: known.get(given, given) for n, given in (order.against or known).items()}
    for name, given in against.items():
        if given != RANDOM and ":" not in given and not given.endswith(".onnx"):
            raise RefusedError(f"--against {name}: {NO_BASELINE}")
    seed = card.get("first_seed", 0) if order.seed is None else order.seed
    folders = [Path(address).resolve() for address in source]
    channels = {f"SM_CHANNEL_{name.upper()}": str(place) for name, place in order.inputs.items()}
    try:
        with (
            _surroundings(folders, channels),
            chdir(folders[0] if folders and env.simulator else Path.cwd()),
            redirect_stdout(output_throttle.Throttled(sys.stderr)),
        ):
            played = comparing.compare(
                folder,
                card,
                replace(env, config=changed.value["env_config"] or {}),
                range(seed, seed + (order.episodes or card.get("test_episodes", 20))),
                against,
                is_asked=order.against is not None,
                video=order.video,
                trace=order.trace,
            )
    except BaselineError as error:
        raise RefusedError(str(error)) from None
    except SimulatorError as error:
        raise SpotrlError(f"{str(error).strip()}; name its folder with --source") from None
    except packages.MissingPackageError as error:
        remedy = "install that here, or name your own code with --source"
        raise SpotrlError(f"this model's environment needs {error.packages}; {remedy}") from None
    found = Evaluation(played.returns)
    found.info, found.baselines, found.verdict = played.info, played.baselines, played.verdict
    return found, played.notes


@contextmanager
def _surroundings(folders: list[Path], variables: dict[str, str]) -> Iterator[None]:
    search_path, before = list(sys.path), {name: os.environ.get(name) for name in variables}
    sys.path[:0] = map(str, folders)
    os.environ.update(variables)
    try:
        yield
    finally:
        sys.path[:] = search_path
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
