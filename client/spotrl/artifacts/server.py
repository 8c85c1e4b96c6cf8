"""Answers at /invocations on loopback, as SageMaker's TensorFlow Serving container does."""

import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from spotrl_contract.errors import RefusedError
from spotrl_serving import predict
from spotrl_serving.inputs import BadInputError
from spotrl_serving.model import Model

_OWN_NAMES = "127.0.0.1", "localhost"
_MOST_DRAINED_BYTES = 100 * 1024**2


class Server(ThreadingHTTPServer):
    def __init__(self, model: Model, port: int) -> None:
        self.model = model
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise RefusedError(f"--port {port}: {error.strerror}; choose another") from None


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self._reply(*((HTTPStatus.OK, {}) if self.path == "/ping" else _NOT_FOUND))

    def do_POST(self) -> None:
        self._reply(*self._answer())

    def _answer(self) -> tuple[HTTPStatus, dict[str, Any]]:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            return HTTPStatus.LENGTH_REQUIRED, {"error": "a request needs its Content-Length"}
        if int(length) > predict.MAX_BYTES:
            if int(length) < _MOST_DRAINED_BYTES:  # A client reads no answer until it has sent all.
                self.rfile.read(int(length))
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, {"error": "a request may have up to 6 MB"}
        body = self.rfile.read(int(length))
        if self.headers.get("Host", "").partition(":")[0] not in _OWN_NAMES:  # As from a web page.
            return HTTPStatus.FORBIDDEN, {"error": "it answers only as 127.0.0.1 or localhost"}
        if self.path != "/invocations":
            return _NOT_FOUND
        try:
            return HTTPStatus.OK, predict.answer(self.server.model, json.loads(body))
        except BadInputError as error:
            return HTTPStatus.BAD_REQUEST, {"error": str(error)}
        except (ValueError, RecursionError) as error:
            return HTTPStatus.BAD_REQUEST, {"error": f"the request is not JSON: {error}"}

    def _reply(self, status: HTTPStatus, content: dict[str, Any]) -> None:
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None: ...


_NOT_FOUND = HTTPStatus.NOT_FOUND, {"error": "POST to /invocations"}
