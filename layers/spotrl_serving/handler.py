"""The Lambda function behind every published name."""

import functools
import json
import os
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from spotrl_contract.protocol import keys
from spotrl_serving import predict
from spotrl_serving.inputs import BadInputError
from spotrl_serving.model import Model

_MOST_LOADED = 4


class _Pointer(NamedTuple):
    read_at: float
    prefix: str
    run: str


class Published:
    def __init__(self, read: Callable[[str], bytes | None]) -> None:
        self._read = read
        self._pointers: dict[str, _Pointer] = {}
        self._model = functools.lru_cache(_MOST_LOADED)(self._load)

    def answer(self, request: Any) -> dict[str, Any]:
        try:
            predict.require_request(request)
            pointer = self._pointer(request.get("model"))
            return predict.answer(self._model(pointer.prefix), request) | {"run": pointer.run}
        except BadInputError as error:
            return {"error": str(error)}

    def _pointer(self, name: Any) -> _Pointer:
        if not isinstance(name, str) or not re.fullmatch(keys.PUBLISHED_NAME, name):
            raise BadInputError('model: must be a published name, like {"model": "shop", ...}')
        now, known = time.monotonic(), self._pointers.get(name)
        if not known or now - known.read_at > keys.POINTER_FRESH_S:
            stored = json.loads(self._file(keys.published(name), name))
            self._pointers[name] = _Pointer(now, stored["prefix"], stored["run"])
        return self._pointers[name]

    def _load(self, prefix: str) -> Model:
        return Model(lambda name: self._file(prefix + name, prefix.split("/")[1]))

    def _file(self, key: str, name: str) -> bytes:
        if (body := self._read(key)) is None:
            raise BadInputError(f"model: nothing is published as {name}; see `spotrl publish`")
        return body


@functools.cache
def _published() -> Published:
    import boto3

    s3, bucket = boto3.client("s3"), os.environ["SPOTRL_BUCKET"]

    def read(key: str) -> bytes | None:
        try:
            return s3.get_object(Bucket=bucket, Key=key)["Body"].read()
        except s3.exceptions.ClientError as error:
            # The role may not list the bucket, so S3 calls a missing key forbidden.
            if error.response["Error"]["Code"] in ("NoSuchKey", "AccessDenied"):
                return None
            raise

    return Published(read)


def handler(event: Any, context: object) -> dict[str, Any]:
    return _published().answer(event)
