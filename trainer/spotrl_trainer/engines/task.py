"""What is to be learnt, as far as it is the same on either engine: the spec and its spaces."""

import copy
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gymnasium.spaces import Box

from spotrl_contract.spec import differences
from spotrl_contract.spec.checks import config as config_checks
from spotrl_contract.spec.choices import Choices, settled
from spotrl_contract.spec.overrides import merge
from spotrl_contract.spec.parse.document import Document
from spotrl_contract.spec.schema.model import Spec
from spotrl_trainer.engines.fitting import Family, Fitter
from spotrl_trainer.engines.weights import ACTING
from spotrl_trainer.envs import making, wrappers
from spotrl_trainer.envs.env_snapshot import EnvSnapshot
from spotrl_trainer.envs.env_spec import EnvSpec
from spotrl_trainer.envs.external.simulator import Settings
from spotrl_trainer.envs.normalize import normalizers
from spotrl_trainer.envs.players import Player, RandomPlay
from spotrl_trainer.envs.spaces import encoding, versions
from spotrl_trainer.envs.spaces.encoding import Encoding
from spotrl_trainer.errors import UserError
from spotrl_trainer.session.checkpoints.files import State

CHOICES, NETWORK = "choices", "network"  # Keys in checkpoints.

_FROM_SCRIPT = "spotrl_trainer.sagemaker_rl.experiment:as_spec"


def _only_random() -> list[Player]:
    return [RandomPlay()]


@dataclass(frozen=True)
class Task:
    spec: Spec  # As it takes effect, and with all that a launcher script adds to it.
    notes: list[str]  # For the user.
    make_env: Callable[[dict[str, Any]], Any]  # From `env_config`.
    fitter: Fitter
    by_agent: dict[Any, Encoding]  # A single agent is named None.
    masked: dict[Any, int]  # By agent: the size of a mask that is added to its observations.
    taken_over: list[str]  # The wrappers whose work is left to spotrl's filters.
    choices: Choices | None  # The spec has taken them in.
    given: dict[str, Any]  # The `config` that the user wrote.
    vector_size: int | None = None  # Of a vector environment that is asked for one.
    opponents: Callable[[], list[Player]] = _only_random  # The fixed ones, in a game.

    @property
    def version(self) -> int:
        """Of the encoding."""
        return self.fitter.version

    @property
    def env_spec(self) -> EnvSpec:
        spec = self.spec
        assert spec.env
        return EnvSpec(
            name=spec.env,
            config=spec.env_config,
            wrappers=spec.env_wrappers,
            masked=self.masked,
            simulator=Settings.of(spec),
            version=self.version,
            episode_limit_s=spec.limits.episode.total_seconds(),
            info_signs=spec.info_signs,
            is_game=spec.self_play,
        )

    @property
    def expected_steps(self) -> int | None:
        """That the stop rule allows, if they can be told."""
        counted = self.spec.stop.env_steps if self.spec.stop else None
        return (self.choices and self.choices.env_steps) or counted

    @property
    def network(self) -> dict[str, Any]:
        """`model_config`, as it applies to these spaces."""
        given = copy.deepcopy(self.spec.config.get("model_config") or {})
        return self.fitter.network(given, list(self.by_agent.values()))

    @property
    def acting(self) -> dict[str, Any]:
        """The settings that change how weights act, and that their shapes do not show."""
        filtered = self.spec.config.get("observation_filter", "NoFilter")
        return differences.acting(self.spec.config) | {"observation_filter": filtered}

    @property
    def stamp(self) -> State:
        """What a policy needs, beside the user's spec, to act as it was trained."""
        chosen = {CHOICES: self.choices.model_dump(mode="json")} if self.choices else {}
        return {encoding.KEY: self.version, **chosen}

    @property
    def for_warm_starts(self) -> State:
        network = differences.network(self.spec.config)
        return {ACTING: self.acting, NETWORK: {"algorithm": self.spec.algorithm, "config": network}}

    @staticmethod
    def spaces(encodings: Iterable[Encoding]) -> str:
        return "; ".join(
            f"{encoded.observations.raw} observations and {encoded.actions.raw} actions"
            for encoded in encodings
        )


def describe(
    spec: Spec,
    choices: Choices | None,
    family_of: Callable[[Spec], Family],
    version: int,
    screening: bool,
) -> Task:
    """Makes the environment. `screening` refuses what would be ignored or train wrongly."""
    notes, given = list[str](), spec.config
    spec = _in_effect(settled(spec, choices), notes, screening)
    make_env = _maker(spec, version)
    with closing(make_env(copy.deepcopy(spec.env_config), screening=screening)) as env:
        spec = _taking_over(spec, env.taken_over, notes)
        assert spec.algorithm
        fitter = Fitter(
            spec.algorithm,
            family_of(spec),
            is_own=spec.config.get("rl_module") is not None,
            channels=spec.config.get("image_channels"),
            version=version,
            filtered=spec.config.get("observation_filter", "NoFilter") != "NoFilter",
            screening=screening,
        )
        masked, by_agent = fitter.encodings(env, notes)
    make_env = partial(make_env, masked=masked, keeping=spec.head_only_learns)
    task = Task(spec, notes, make_env, fitter, by_agent, masked, env.taken_over, choices, given)
    if env.vector and not (masked or spec.head_only_learns):
        task = replace(task, vector_size=env.vector.count)
    if screening:
        _screen(task)
    notes += dict.fromkeys(
        note for encoded in by_agent.values() for note in fitter.notes(encoded, task.network)
    )
    return task


def _screen(task: Task) -> None:
    fitter, encodings = task.fitter, list(task.by_agent.values())
    problems = list(fitter.ignored(task.network, encodings))
    boxes = (e.actions.space for e in encodings if isinstance(e.actions.space, Box))
    is_wider = any(abs(box.low + 1).max() or abs(box.high - 1).max() for box in boxes)
    if fitter.family.squashes and is_wider and not task.spec.config.get("normalize_actions", True):
        problems.append(f"config.normalize_actions: {fitter.algorithm} needs it, for these bounds")
    if task.spec.self_play and len(task.by_agent) < 2:
        problems.append("self_play: needs a game of several agents, such as one of PettingZoo's")
    if problems:
        raise UserError("; ".join(problems))


def env_of(spec: Spec, version: int, screening: bool) -> Callable[[], Any]:
    spec = _in_effect(spec, [], screening)
    return lambda: _maker(spec, version)(copy.deepcopy(spec.env_config), screening=screening)


def snapshot_for(spec: Spec, version: int = versions.NEWEST, screening: bool = True) -> EnvSnapshot:
    """Makes the environment, for a head that must not."""
    with closing(env_of(spec, version, screening)()) as env:
        return making.snapshot_of(env)


def _maker(spec: Spec, version: int) -> Callable[..., Any]:
    assert spec.env
    options: dict[str, Any] = {"wrappers": spec.env_wrappers, "simulator": Settings.of(spec)}
    return partial(making.make, spec.env, version=version, **options)


def _taking_over(spec: Spec, taken_over: list[str], notes: list[str]) -> Spec:
    """With the settings that do the work of these wrappers."""
    config = dict(spec.config)
    for name in sorted(normalizers.SETTINGS.keys() & taken_over):
        config |= normalizers.SETTINGS[name]
        (setting,) = normalizers.SETTINGS[name]
        notes.append(
            f"config.{setting} takes the place of {name}, so that its statistics are saved"
        )
    return spec.model_copy(update={"config": config})


def _in_effect(spec: Spec, notes: list[str], screening: bool) -> Spec:
    if spec.entry_point:  # Its algorithm was not known at submission, so its warnings come now.
        spec, table = making.resolve("entry_point", _FROM_SCRIPT)(spec, screening)
        idle = config_checks.review(spec.algorithm, spec.config).idle
        notes += [table, *(Document(None).problem(*finding) for finding in idle)]
        if screening and (ignored := config_checks.ignored(spec.algorithm, spec.config)):
            raise UserError(f"entry_point: {Document(None).problem(*ignored[0])}")
    config = dict(config_checks.in_effect(spec.algorithm, spec.config))
    env_config = merge(spec.env_config, config.pop("env_config", {}))
    return wrappers.spelt_out(spec.model_copy(update={"config": config, "env_config": env_config}))
