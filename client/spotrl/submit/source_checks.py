"""What a spec's local folders and shell show to be wrong, before a machine is paid for."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from spotrl.submit.packaging.files import Selection, local_demonstrations, local_sources
from spotrl_contract.errors import RefusedError
from spotrl_contract.spec.parse.document import Fault, KeyPath
from spotrl_contract.spec.parse.table import Table
from spotrl_contract.spec.schema.model import Spec
from spotrl_trainer.node import launchers

_LARGEST_CODE_BYTES = 10 * 1024**2
_MODULE_ENDS = (".py", "/__init__.py")


def faults(spec: Spec) -> Iterator[Fault]:
    local = local_sources(spec)
    yield from ((("source",), f"{path} is not a folder") for path in local if not path.is_dir())
    for name, place in spec.inputs.items():
        if not place.startswith("s3://") and not Path(place).is_dir():
            yield ("inputs", name), f"{place} is neither a folder nor an s3:// address"
    for name, secret in spec.secrets.items():
        if os.environ.get(name) == secret:
            yield ("secrets", name), "is the secret itself, and would be stored; give its name"
    if table := local_demonstrations(spec):
        try:
            Table(table)
        except RefusedError as refusal:
            yield ("warm_start", "demonstrations"), f"{table.name}: {refusal}"
    yield from _needed_and_left_out(spec, [folder for folder in local if folder.is_dir()])
    if len(local) < len(spec.source):
        return
    where = " or ".join(spec.source) or "`source`; name its folder, like `source: ./src`"
    has_packages = _has_packages(spec)
    for key, script in _scripts(spec):
        paths = [folder / script for folder in local if (folder / script).is_file()]
        if not paths:
            yield key, f"there is no {script} in {where}"
        elif key == ("entry_point",) and not launchers.may_launch(paths[-1], local, has_packages):
            yield key, launchers.refusal(script)
    for key, (first, *_) in _commands(spec):
        is_bare_script = first.endswith(".py") and "/" not in first
        if is_bare_script and any((folder / first).is_file() for folder in local):
            yield key, f"a shell would not find {first}; write `python {first}`"


def _needed_and_left_out(spec: Spec, folders: list[Path]) -> Iterator[Fault]:
    code: dict[KeyPath, str | None] = {
        ("env",): spec.env,
        ("warm_start", "imitate"): spec.imitation.imitate if spec.imitation else None,
        **{("baselines", name): given for name, given in spec.baselines.items()},
    }
    modules = {key: (name or "").rpartition(":")[0].replace(".", "/") for key, name in code.items()}
    files = [
        (key, module + end) for key, module in modules.items() if module for end in _MODULE_ENDS
    ]
    for selection in map(Selection, folders):
        for key, name in [*_scripts(spec), *files]:
            path = selection.folder / name
            reasons = filter(None, map(selection.left_out.get, (path, *path.parents)))
            if path.is_file() and path not in selection.files and (reason := next(reasons, None)):
                remedy = f"to upload it all the same, write `!{name}` in a .spotrlignore"
                yield key, f"{name} would be left out of `source`, as {reason}; {remedy}"


def _commands(spec: Spec) -> Iterator[tuple[KeyPath, list[str]]]:
    lines: dict[KeyPath, str | list[str] | None] = {
        ("command",): spec.command,
        ("simulator", "command"): spec.simulator.command if spec.simulator else None,
        **{("secondary", n, "command"): group.command for n, group in enumerate(spec.secondary)},
    }
    for key, line in lines.items():
        with suppress(ValueError):  # The shell will judge its quotes.
            if words := shlex.split(line) if isinstance(line, str) else line:
                yield key, words


def _scripts(spec: Spec) -> Iterator[tuple[KeyPath, str]]:
    """The scripts in `source` that the spec is sure to run."""
    if spec.entry_point and not spec.command:
        yield ("entry_point",), spec.entry_point
    for key, words in _commands(spec):
        match words:
            case ["python" | "python3", name, *_] if re.fullmatch(r"[^/~$-][^$]*\.py", name):
                yield key, name


def _has_packages(spec: Spec) -> bool:
    """Whether its machines get packages that this one may lack."""
    listed = any((folder / "requirements.txt").exists() for folder in local_sources(spec))
    return bool(listed or spec.requirements or spec.primary.image)


def idle(spec: Spec) -> Iterator[Fault]:
    """Warnings for a command whose code never mentions the checkpoint folder, or the seed."""
    if not spec.command or not spec.source or len(local_sources(spec)) < len(spec.source):
        return
    if not spec.checkpoint.path and not _mentions(spec, "SPOTRL_CHECKPOINT_DIR", "ml/checkpoints"):
        remedy = "save in $SPOTRL_CHECKPOINT_DIR, or name its folder in checkpoint.path"
        yield ("command",), f"every interruption will start it from zero; {remedy}"
    if (spec.seed is not None or spec.search) and not _mentions(spec, "SPOTRL_SEED"):
        what = "has no effect" if spec.seed is not None else "a search's fresh seeds have no effect"
        yield ("seed",), f"{what} until the command uses $SPOTRL_SEED"


def _mentions(spec: Spec, *words: str) -> bool:
    def texts() -> Iterator[bytes]:
        yield spec.model_dump_json(include={"command", "hyperparameters", "environment"}).encode()
        files = (file for folder in local_sources(spec) for file in Selection(folder).files)
        yield from (f.read_bytes() for f in files if f.stat().st_size <= _LARGEST_CODE_BYTES)

    return any(word.encode() in text for text in texts() for word in words)
