"""Which release of spotrl a spec needs.

A run keeps its image for life, so a stack always holds several releases at once. Each release
that adds keys to the spec, or changes the trainer, is a new *edition*. A new key is declared with
`since`, and is written only where it is used: the first edition's nodes refuse any unknown key.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from spotrl_contract.spec.values import Section

EDITION = 2  # trainer/Dockerfile gives the same number to the image, as IMAGE_LABEL.
IMAGE_LABEL = "spotrl.edition"


@dataclass(frozen=True)
class _Since:
    edition: int


def since(edition: int, default: Any) -> Any:
    """A key that this edition added. Its default must be what earlier editions do."""
    field = Field(default, exclude_if=lambda value: value == default)
    field.metadata.append(_Since(edition))
    return field


def needed(spec: BaseModel) -> int:
    return max(later_keys(spec).values(), default=1)


def later_keys(spec: BaseModel) -> dict[str, int]:
    """The keys in use that came after the first edition, each with its edition."""
    return dict(_later_keys(spec, ()))


def _later_keys(value: object, path: tuple[str, ...]) -> Iterator[tuple[str, int]]:
    if isinstance(value, list):
        for place, item in enumerate(value):
            yield from _later_keys(item, (*path, str(place)))
    elif isinstance(value, Section):
        yield from ((".".join((*path, key)), n) for key, n in value.later_values().items())
        for key, field in type(value).model_fields.items():
            inner = getattr(value, key)
            for mark in field.metadata:
                if isinstance(mark, _Since) and inner != field.default:
                    yield ".".join((*path, key)), mark.edition
            yield from _later_keys(inner, (*path, key))
