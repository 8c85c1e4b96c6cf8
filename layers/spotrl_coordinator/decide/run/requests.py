"""Stop, resume and export. The record remembers each answer, so a request applies once."""

from spotrl_contract.protocol.record import Answer
from spotrl_contract.version import VERSION
from spotrl_coordinator.decide.draft import Draft
from spotrl_coordinator.decide.facts import Request
from spotrl_coordinator.decide.run import changes, checkpoints, export


def apply(draft: Draft) -> None:
    record = draft.record
    answered = {(kind, answer.request) for kind, answer in record.answers.items()}
    new = [
        request for request in draft.seen.requests if (request.kind, request.stamp) not in answered
    ]
    for place, request in enumerate(new):
        if any(later.kind == "stop" for later in new[place + 1 :]):
            errors = ["a later request to stop has cancelled it"]
        elif request.kind != "stop" and record.training_ending and not record.ended:
            continue  # It stays in the inbox until the run has ended.
        else:
            errors = request.errors or _objections(draft, request)
        record.answers[request.kind] = Answer(request=request.stamp, errors=errors)
        if errors:
            draft.note("run", f"refused to {request.kind}: {errors[0]}")
        elif request.kind == "stop":
            draft.stop(request.reason or "it was asked to stop")
        elif request.kind == "resume":
            resume(draft, request)
        else:
            export_again(draft, request.images, request.checkpoint)


def _objections(draft: Draft, request: Request) -> list[str]:
    record = draft.record
    if request.kind == "stop":
        return []
    if record.deleting:
        return [f"{record.name} is being deleted"]
    if record.trial and request.kind == "resume":
        remedy = f"resume {record.group}, or start a run with `warm_start: {record.name}`"
        return [f"{record.name} is a trial, which its search steers; {remedy}"]
    if record.search and (request.kind == "export" or request.checkpoint):
        return [f"{record.name} is a search, and has no checkpoints; name one of its trials"]
    if not record.ended:
        return [f"{record.name} is still {record.state}; stop it first"]
    checkpoint = record.checkpoint(request.checkpoint or "latest")
    if checkpoint is None and (request.checkpoint or request.kind == "export"):
        kept = ", ".join(checkpoint.id for checkpoint in record.checkpoints) or "none"
        return [f"{record.name} has no checkpoint {request.checkpoint or 'yet'}; it has: {kept}"]
    if request.spec is None:
        return []
    changed = changes.values(record, request.spec, request.images)
    progress = checkpoint and changes.progress_at(record, checkpoint, changed)
    if met := progress and progress.rule_met(request.spec.stop):
        return [f"{met}; raise that rule in the request"]
    used, limit = record.instance_hours(draft.now), request.spec.limits.instance_hours
    if limit and used >= limit:
        return [f"{used:.3g} instance-hours are used; raise limits.instance_hours in the request"]
    spent, limit = record.dollars(draft.now, request.spec.prices), request.spec.limits.dollars
    unpriced = {usage.instance_type for usage in record.usage} - request.spec.prices.keys()
    if limit and unpriced:
        return [f"limits.dollars: the run has used {min(unpriced)}; give its price under `prices`"]
    if limit and spent >= limit:
        return [f"${spent:,.2f} is spent; raise limits.dollars in the request"]
    return []


def resume(draft: Draft, request: Request) -> None:
    record = draft.record
    _next_generation(draft)
    record.training_ending = record.export_ending = record.short_since = record.starved_since = None
    record.pace = None
    checkpoint = record.checkpoint(request.checkpoint or "latest")
    changes.take(draft, request, checkpoint)
    if checkpoint:
        checkpoints.go_back(record, checkpoint)
    start = "where its trials are" if record.search else record.latest or "the beginning"
    draft.note("run", f"resuming from {start}")


def export_again(draft: Draft, images: dict[str, str], checkpoint: str | None = None) -> None:
    _next_generation(draft)
    draft.record.images, draft.record.version = images, VERSION
    export.order(draft, checkpoint or draft.record.exported_checkpoint)


def _next_generation(draft: Draft) -> None:
    record = draft.record
    record.generation += 1
    record.state, record.state_since = "queued", draft.now
    record.admitted_at = record.head = None
