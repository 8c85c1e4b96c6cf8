"""What a search's step does in the bucket: reads and makes its trials, and builds their orders."""

from collections.abc import Iterator

from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Group, Record
from spotrl_contract.protocol.search import Membership, Trial
from spotrl_contract.search.trial_specs import spec_of
from spotrl_contract.spec import search_plan
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.storage import record_store
from spotrl_contract.storage.bucket import Bucket
from spotrl_coordinator.cloud import Cloud
from spotrl_coordinator.decide.facts import Order
from spotrl_coordinator.intake import creation


def reports(bucket: Bucket, search: Record) -> dict[str, Record | str]:
    """Each going trial's record, or why it cannot run. One that is yet to be made has neither."""
    found: dict[str, Record | str] = {}
    for trial in _going(search):
        name = trial.run(search.name)
        try:
            if holder := record_store.find(bucket, name):
                found[name] = _own(holder, search) or f"the name {name} is taken"
            else:
                spec_of(trial, search.spec)  # Its values may not go together.
        except (record_store.DamagedError, RefusedError) as error:
            found[name] = str(error)
    return found


def undelivered(search: Record, seen: dict[str, Record | str]) -> Iterator[Trial]:
    """The trials that have not taken their last order."""
    for trial in _going(search):
        report = seen.get(trial.run(search.name))
        if not isinstance(report, Record) or (report.trial and report.trial.order < trial.order):
            yield trial


def _going(record: Record) -> list[Trial]:
    return record.search.going if record.search else []


def prepare(cloud: Cloud, search: Record, trial: Trial) -> Order | None:
    """The trial's order, or None if it cannot run, which the next `reports` will say.

    Makes its run if there is none, even to stop it, or a stalled step would make it later.
    """
    try:
        whole = spec_of(trial, search.spec)
    except RefusedError:
        return None
    assert whole.stop
    assert trial.wish
    spec = whole if trial.wish == "export" else _to_rung(whole, trial.goal)
    new = creation.record(cloud, spec, search.images, search.upload_key, search.upload)
    new.group, new.version = search.name, search.version
    new.trial = Membership(search=search.id, whole=whole.stop, goal=trial.goal)
    if not _own(creation.claim(cloud, new), search):
        return None
    # The search may have been deleted while this step stalled.
    deleted = cloud.bucket.head(keys.RunKeys(search.name).status) is None
    command = "stop" if deleted else trial.wish
    return Order(search.id, trial.order, command, trial.goal, spec, search.images)


def _own(holder: Record | Group | None, search: Record) -> Record | None:
    if isinstance(holder, Record) and holder.trial and holder.trial.search == search.id:
        return holder
    return None


def _to_rung(whole: Spec, goal: int) -> Spec:
    assert whole.stop
    changes = {
        "stop": search_plan.shortened(whole.stop, goal),
        "export": whole.export.model_copy(update={"trial": False}),
        "record": whole.record.model_copy(update={"videos": False}),
    }
    return whole.model_copy(update=changes)
