"""The client's share of reading a spec: the file, overrides, and local folders."""

import json
import keyword
import re
import sys
import warnings
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from spotrl.submit import source_checks
from spotrl_contract.errors import NoEffectWarning, RefusedError
from spotrl_contract.spec import presets
from spotrl_contract.spec.checks.validation import check_spec
from spotrl_contract.spec.overrides import Typed, override
from spotrl_contract.spec.parse import scalars
from spotrl_contract.spec.parse.document import Document, KeyPath
from spotrl_contract.spec.schema import paths
from spotrl_contract.spec.schema.model import Spec, name_from_file

SpecLike = str | Path | Mapping[str, Any]


def init(path: str | Path = "job.yaml", *, env: str | None = None) -> Path:
    """Writes a commented spec and, with `env`, a skeleton of that name in `src` beside it."""
    shipped = resources.files(__package__)
    files = {Path(path): shipped.joinpath("starter.yaml").read_text()}
    if env is not None:
        module, kind = _skeleton_names(env)
        code = shipped.joinpath("starter_env.py.txt").read_text()
        files[Path(path).parent / f"src/{module}.py"] = code.replace("class Env", f"class {kind}")
        env_keys = shipped.joinpath("starter_env.yaml").read_text().replace("MODULE", module)
        spec = files[Path(path)]
        replaced = spec[spec.index("env:") : spec.index("\n# spotrl chooses")]
        files[Path(path)] = spec.replace(replaced, env_keys.replace("CLASS", kind))
    for file in filter(Path.exists, files):
        raise RefusedError(f"{file} exists; choose another name")
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return Path(path)


def _skeleton_names(env: str) -> tuple[str, str]:
    module, _, kind = env.partition(":")
    kind = kind or module.title().replace("_", "")
    is_taken = module in {*sys.stdlib_module_names, "gym", "gymnasium", "numpy", "torch", "spotrl"}
    if is_taken or not all(n.isidentifier() and not keyword.iskeyword(n) for n in (module, kind)):
        raise RefusedError(f"--env {env}: must be a new module's name, like tank or tank:Tank")
    return module, kind


def validate(spec: SpecLike, overrides: Mapping[str, Any] | None = None) -> Spec:
    """The resolved spec. Raises RefusedError, which names every fault. Warns of what is idle."""
    checked, idle = resolve(spec, overrides)
    warn(idle)
    return checked


def warn(texts: Iterable[str]) -> None:
    for text in texts:
        warnings.warn(text, NoEffectWarning, stacklevel=1)  # From one place, each is shown once.


def resolve(spec: SpecLike, overrides: Mapping[str, Any] | None = None) -> tuple[Spec, list[str]]:
    if isinstance(spec, Mapping):
        text = json.dumps(_as_json(dict(spec), ()), default=str)
        read, path = paths.read_spec(text.encode()), Path("run")
        read.lines.clear()
    else:
        read, path = presets.read_file(Path(spec)), Path(spec)
    if isinstance(read.value, dict):
        changes = dict(overrides or {})
        if "extends" in changes:
            override(read, "extends", changes.pop("extends"))
        read = presets.extended(read, path.parent)
        for key, value in changes.items():
            override(read, key, value)
        read.value = presets.anchored(read.value, path.parent)
    checked, idle = check_spec(read)
    require_files(checked, read)
    idle += [read.problem(*fault) for fault in source_checks.idle(checked)]
    return checked.model_copy(update={"name": checked.name or name_from_file(path.name)}), idle


def _as_json(value: Any, path: KeyPath) -> Any:
    if paths.wanted(path) == "anything":
        return scalars.tagged(value)
    if isinstance(value, dict):
        return {key: _as_json(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item, (*path, index)) for index, item in enumerate(value)]
    return value


def require_files(spec: Spec, read: Document) -> None:
    if missing := list(source_checks.faults(spec)):
        raise RefusedError(*(read.problem(*fault) for fault in missing))


class _Dumper(yaml.SafeDumper):
    """A spec's reader takes `1e5` for a number, and PyYAML would not quote it."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        is_a_word = re.fullmatch(r"[A-Za-z_/][\w./:-]*", data)
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if is_a_word else '"')


_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml(spec: Spec) -> str:
    dumped = spec.model_dump(mode="json", exclude_defaults=True)
    return yaml.dump(dumped, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """`stop.time=2h`, with the value read as it would be in a spec."""
    overrides = {}
    for assignment in assignments:
        key, equals, _ = assignment.partition("=")
        if not equals or not re.fullmatch(r"[^.\s]+(\.[^.\s]+)*", key.strip()):
            raise RefusedError(f"--set {assignment}: must be KEY=VALUE, like stop.time=2h")
        overrides[key.strip()] = Typed(assignment)
    return overrides
