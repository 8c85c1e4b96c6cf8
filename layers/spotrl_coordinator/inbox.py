"""Takes a file from `jobs/` or `requests/` to what answers it, for an event or for the sweep."""

from contextlib import suppress
from datetime import timedelta

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec.parse import document
from spotrl_contract.storage import record_store, unused
from spotrl_contract.storage.bucket import Stored
from spotrl_coordinator.cloud import Cloud
from spotrl_coordinator.decide.facts import Request
from spotrl_coordinator.intake import deletion, publishing, requests, restoring, submission
from spotrl_coordinator.step import Wake, step

_GROUP_BUDGET = timedelta(seconds=30)  # For all of its runs. The sweep steps those that are left.


def take(cloud: Cloud, key: str) -> None:
    with suppress(unused.ClearingError):  # The file stays, for the next sweep.
        if key.startswith(keys.JOBS):
            until = cloud.now() + _GROUP_BUDGET
            for run in submission.submit(cloud, key):
                if cloud.now() < until:
                    step(cloud, run, Wake(until=until))
        elif not key.endswith("/") and (file := cloud.bucket.get(key, document.MAX_BYTES)):
            _route(cloud, file)


def _route(cloud: Cloud, file: Stored) -> None:
    name, _, kind = file.key.removeprefix(keys.REQUESTS).partition("/")
    if kind not in (*keys.REQUEST_KINDS, "delete", "restore", "publish", "unpublish"):
        kinds = "stop, resume, export, delete, restore, publish or unpublish"
        error = f"a request's key must be {keys.REQUESTS}<run>/{kinds}"
        requests.answer(cloud, file, [error])
    elif (name, kind) == (keys.UNUSED, "delete"):
        requests.answer(cloud, file, deletion.delete_unused(cloud))
    elif kind in ("publish", "unpublish"):
        publishing.take(cloud, file, kind)
    elif kind == "restore":
        requests.answer(cloud, file, restoring.restore(cloud, name, file.stamp))
    elif (holder := record_store.find(cloud.bucket, name)) is None:
        requests.answer(cloud, file, [f"there is no run named {name}"])
    elif kind == "delete":
        _delete(cloud, name, file)
    elif isinstance(holder, Record):
        step(cloud, name, Wake(requests=True))
    elif kind == "stop":
        wake = Wake(of_group=requests.stop_request(file), until=cloud.now() + _GROUP_BUDGET)
        stepped = [step(cloud, run, wake) for run in holder.runs]
        if all(record is None or record.training_ending for record in stepped):
            requests.answer(cloud, file, [])
    else:
        requests.answer(cloud, file, [str(record_store.GroupError(holder))])


def _delete(cloud: Cloud, name: str, file: Stored) -> None:
    try:
        requests.answer(cloud, file, deletion.delete(cloud, name, file))
    except deletion.RevivedError as revived:  # The sweep deletes them once they have stopped.
        for run in revived.runs:
            step(cloud, run, Wake(of_group=Request("stop", file.stamp)))
