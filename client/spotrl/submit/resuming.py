"""The client's share of a resume: the request that says what is to change."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spotrl.backends.targets import Target
from spotrl.submit import prices, specs
from spotrl.submit.packaging import origins, sources
from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec import presets
from spotrl_contract.spec.checks.validation import check_changed
from spotrl_contract.spec.differences import as_trained
from spotrl_contract.spec.overrides import override
from spotrl_contract.spec.parse.document import Document
from spotrl_contract.spec.schema.model import Spec


def request(
    target: Target, record: Record, spec: specs.SpecLike | None, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    if spec is not None:
        checked, _ = specs.resolve(spec, overrides)  # The receipt has the warnings.
        named = checked if "name" in overrides else checked.model_copy(update={"name": None})
        return {"spec": _uploaded(target, record, named), "renew_images": True}
    stored = Document(as_trained(record.spec))
    changed = {override(stored, key, value) for key, value in overrides.items()}
    if "source" not in changed:
        for text in origins.differences(record):
            warnings.warn(text, stacklevel=3)
    if "requirements" in changed:
        raise RefusedError("requirements: a run does not keep that list; resume with --spec")
    if "extends" in changed:
        raise RefusedError("extends: is for a spec's file; resume with --spec")
    stored.value = presets.anchored(stored.value, Path.cwd())
    specs.require_files(checked := check_changed(stored), stored)
    return {"spec": _uploaded(target, record, checked)}


def _uploaded(target: Target, record: Record, spec: Spec) -> dict[str, Any]:
    target.lend(record.upload_key, spec.secrets)
    origins.remember(record.upload_key, spec)
    spec = prices.filled(spec, target, record)
    dumped = sources.uploaded(spec, target).model_dump(mode="json", exclude_defaults=True)
    # Unless the spec names its `defaults`, a run keeps those that it began with.
    return dumped | spec.model_dump(include={"defaults"} & spec.model_fields_set)
