"""The local cloud's one HTTP endpoint, which speaks each service's own protocol."""

import json
import re
import secrets
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from werkzeug import Request, Response

from spotrl_local.s3_reads import S3Error
from spotrl_local.sagemaker import ApiError

_CREDENTIAL = re.compile(r"Credential=(\w+)/[^/]*/[^/]*/([\w-]+)/")
_PUBLISHED = (
    "<PublishResponse><PublishResult><MessageId>0</MessageId></PublishResult></PublishResponse>"
)


def to_json(value: Any) -> bytes:
    return json.dumps(value, default=datetime.timestamp).encode()


class Api:
    def __init__(
        self,
        key: str,
        serve_s3: Callable[[Request], Response],
        call: Callable[[str, dict[str, Any]], Any],
    ) -> None:
        self._key, self._serve_s3, self._call = key, serve_s3, call

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        return self._respond(Request(environ))(environ, start_response)

    def _respond(self, request: Request) -> Response:
        # A spec runs code, so neither another user of this machine nor a web page may upload one.
        credential = _CREDENTIAL.search(request.headers.get("Authorization", ""))
        if not credential or not secrets.compare_digest(credential[1].encode(), self._key.encode()):
            request.get_data()
            return S3Error(
                403, "InvalidAccessKeyId", "Use the key that `spotrl local up` prints."
            ).response
        if credential[2] == "s3":
            response = self._serve_s3(request)
            request.get_data()  # A client that is still sending would not hear a refusal.
            return response
        if credential[2] == "sns":
            print("notification:", request.form["Message"], flush=True)
            return Response(_PUBLISHED)
        operation = request.headers.get("X-Amz-Target", "").rpartition(".")[2]
        try:
            reply, status = self._call(operation, json.loads(request.get_data() or "{}")), 200
        except ApiError as error:
            reply, status = {"__type": error.code, "message": str(error)}, 400
        return Response(to_json(reply), status, content_type="application/x-amz-json-1.1")
