"""On a test's PYTHONPATH: logs the trainer's AWS calls, and every process's outside contacts."""

import json
import os
import sys


def log(name, entry):
    with open(f"{os.environ['WATCH_FOLDER']}/{name}", "a") as file:  # noqa: PTH123
        file.write(json.dumps(entry, default=lambda _: None) + "\n")


def on_audit(event, arguments):
    address = arguments[1] if event in ("socket.connect", "socket.bind") else None
    address = arguments if event == "socket.getaddrinfo" else address
    if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "localhost", "::1"):
        log("contacts", [event, str(address), sys.orig_argv])


def on_call(params, model, **_):
    log("calls", [model.name, params])


sys.addaudithook(on_audit)
if any(argument.startswith("spotrl_trainer") for argument in sys.orig_argv[:3]):
    from botocore import handlers

    handlers.BUILTIN_HANDLERS.append(("provide-client-params.*.*", on_call))
