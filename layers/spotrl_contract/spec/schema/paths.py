"""What a model has at a path of keys."""

import functools
from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel

from spotrl_contract.spec.parse import document
from spotrl_contract.spec.parse.document import Document, KeyPath, Wanted
from spotrl_contract.spec.schema.model import Spec


def read_spec(data: bytes, at: KeyPath = ()) -> Document:
    """A spec, or the part of one that belongs `at` a path."""
    return document.read(data, lambda path: wanted((*at, *path)))


@functools.lru_cache(1024)
def wanted(path: KeyPath) -> Wanted:
    match path:
        case ("spec", *inner):  # As in a resume.
            return wanted(tuple(inner))
        case ("simulator", *inner) if not inner or isinstance(inner[0], int):  # Its short form.
            return "text"
        case ("search", "space", str(key), "choice" | "grid_search", int(), *inner):
            return wanted((*key.split("."), *inner))
    found = list(_types_at(Spec, path))
    return "text" if str in found else "anything" if Any in found else "other"


def keys_at(model: type[BaseModel], path: KeyPath) -> list[str]:
    return [key for held in _types_at(model, path) for key in getattr(held, "model_fields", ())]


def _types_at(annotation: Any, path: KeyPath) -> Iterator[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from _types_at(argument, path)
    elif origin is list:  # One item may stand for a list of one.
        yield from _types_at(arguments[0], path[1:] if path and isinstance(path[0], int) else path)
    elif not path or annotation is Any:
        yield annotation
    elif origin is dict:
        yield from _types_at(arguments[1], path[1:])
    elif field := getattr(annotation, "model_fields", {}).get(path[0]):
        yield from _types_at(field.annotation, path[1:])
