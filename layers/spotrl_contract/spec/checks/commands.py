"""A spec with a `command`: what it runs, and which other keys go with it."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from spotrl_contract.spec.parse.document import Fault, KeyPath
from spotrl_contract.spec.schema.model import POLICY_RETURN, Spec

_ARGUMENTS = '"$@"'
_OF_COMMANDS = ("checkpoint.path", "checkpoint.quiet", "checkpoint.ignore", "metrics")
_OF_ENGINES = (
    "config", "engine", "env_config", "env_wrappers", "evaluation",
    "export.env_config", "export.episodes", "export.probabilities", "export.trial",
    "limits.env_timeout", "limits.episode", "record",
)  # fmt: skip
_REFUSED = {
    "algorithm": "the command chooses this; remove one of the two",
    "baselines": "spotrl cannot play a command's policy; remove this",
    "entry_point": "cannot go with `command`; remove one of the two",
    "env": "the command chooses this; remove one of the two",
    "primary.runners": "a command has no runners; remove this",
    "self_play": "the command chooses this; remove one of the two",
    "simulator": "a command starts its own; or run it as `secondary.command`",
    "stop.policy_return": "a command has one return; use stop.episode_return",
    "warm_start": "a command loads its own weights; give it their folder in `inputs`",
}


def as_argv(command: str | list[str], arguments: Sequence[str] = ()) -> list[str]:
    """The shell never reads the `arguments`. It fails if any part of the line does."""
    if isinstance(command, list):
        return [*command, *arguments]
    line = command if _ARGUMENTS in command or not arguments else f"{command} {_ARGUMENTS}"
    return ["bash", "-eo", "pipefail", "-c", line, "command", *arguments]


def arguments(hyperparameters: dict[str, Any]) -> list[str]:
    flags = {k if k.startswith("-") else f"--{k}": v for k, v in hyperparameters.items()}
    return [word for flag, v in flags.items() if v is not None for word in (flag, _as_word(v))]


def _as_word(value: Any) -> str:
    """argparse takes `1000000.0` for no whole number, and `-1e-05` for a flag."""
    if isinstance(value, float):
        return f"{Decimal(repr(value)).normalize():f}"
    return value if isinstance(value, str) else json.dumps(value)


def faults(spec: Spec) -> Iterator[Fault]:
    if not spec.command:
        groups = [("secondary", n, "command") for n, g in enumerate(spec.secondary) if g.command]
        for path in [*_given(spec, _OF_COMMANDS), *groups]:
            yield path, "is only for a spec with a `command`"
        if not re.fullmatch(rf"-?([\w/]+|{re.escape(POLICY_RETURN)}.+)", spec.checkpoint.best_by):
            what = "episode_return, policy_return.NAME or a key of info"
            yield ("checkpoint", "best_by"), f"must be {what}"
        return
    for refused in _given(spec, _REFUSED):
        yield refused, _REFUSED[".".join(refused)]
    if spec.checkpoint.iterations:
        yield ("checkpoint", "every"), "a command saves when it likes; give a time, like 5m"
    for n, group in enumerate(spec.secondary):
        yield from shell_faults(("secondary", n, "command"), group.command)
    yield from shell_faults(("command",), spec.command, bool(spec.hyperparameters))


def shell_faults(path: KeyPath, line: object, has_arguments: bool = False) -> Iterator[Fault]:
    if not isinstance(line, str):
        return
    if re.search(r"(^|\s)[“”„]|\s[\u2013\u2014]-?\w|\xa0", line):
        yield path, "has a curly quote, a long dash or a no-break space; type a plain one"
    if has_arguments and _ARGUMENTS not in line and not _can_be_appended_to(line):
        yield path, f"write {_ARGUMENTS} where the hyperparameters go; its end is not the script's"


def idle(spec: Spec) -> Iterator[Fault]:
    if spec.command:
        for path in _given(spec, _OF_ENGINES):
            yield path, "has no effect with a `command`"
    if isinstance(line := spec.command, str) and spec.hyperparameters and _ARGUMENTS not in line:
        line = line.replace("\\\n", "")
        if "\n" in line or {"&&", ";", "&"} & {*_words(line)}:
            remedy = f"write {_ARGUMENTS} where they go"
            yield ("command",), f"only the last of its commands gets the hyperparameters; {remedy}"


def _can_be_appended_to(line: str) -> bool:
    words = _words(line.rpartition("\n")[2])
    if words and words[-1] in ("&", ";", ")"):
        return False
    return not any(word in ("|", "|&", "||") or word.startswith("#") for word in words)


def _words(line: str) -> list[str]:
    words = shlex.shlex(line, posix=False, punctuation_chars=True)
    words.commenters, words.whitespace_split = "", True
    try:
        return list(words)
    except ValueError:  # A quote that spans lines, which the shell will judge.
        return []


def _given(spec: Spec, keys: Iterable[str]) -> Iterator[tuple[str, ...]]:
    """The paths of those dotted keys that the spec sets."""
    said = spec.model_dump(exclude_defaults=True)
    for key in keys:
        section, _, name = key.rpartition(".")
        holder = said.get(section, {}) if section else said
        if holder.get(name) is not None:
            yield tuple(key.split("."))
