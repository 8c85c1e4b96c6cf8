"""A search: a record that has trials where a run has jobs.

It says what each trial is to do in a numbered order, which the trial takes once. So, as with
jobs, a step that dies halfway is finished by the next one.
"""

from functools import partial
from statistics import fmean

from spotrl_contract.protocol.node_files import DIVERGED, Progress
from spotrl_contract.protocol.record import PRIMARY, Record
from spotrl_contract.protocol.search import Command, SearchState, Trial
from spotrl_contract.protocol.usage import Usage, summed
from spotrl_contract.search import ranking
from spotrl_contract.spec.schema.search import Search
from spotrl_contract.spec.search_plan import WHOLE
from spotrl_coordinator.decide.draft import Draft, head_warnings
from spotrl_coordinator.decide.run import lifecycle, requests, trials
from spotrl_coordinator.decide.search.halving import Halving

# A search ends once this many trials have failed alike, and none has had another result.
_ALIKE_FAILURES = 4
_ALIKE_FAILURES_SHARING_A_VALUE = 12  # That one value may be behind them all.
_LONGEST_FAILURE = 300
_MOST_WAITS = 4


def most_parallel(places: int) -> int:
    """One of the stack's places is left to other runs."""
    return max(places - 1, 1)


def advance(draft: Draft, search_state: SearchState) -> None:
    generation, had_failed = draft.record.generation, draft.record.state == "failed"
    requests.apply(draft)
    if draft.record.generation > generation:
        _reopen(draft.record, search_state, had_failed)
    search = draft.record.spec.search  # A resume may just have changed it.
    assert search
    for trial in search_state.going:
        _take_report(draft, search_state, trial)
    _add_up(draft.record, search_state)
    if not _is_exporting(search_state):
        lifecycle.enforce_budget(draft)
    lifecycle.enforce_version(draft)
    _end_if_hopeless(draft, search, search_state)
    if draft.record.training_ending is None:
        _give_orders(draft, search, search_state)
    if draft.record.training_ending:
        for trial in search_state.going:
            if trial.wish != "stop":
                _order(trial, "stop")
    _settle(draft, search_state)


def _reopen(record: Record, search_state: SearchState, had_failed: bool) -> None:
    record.model = search_state.exported = record.progress.episode_return = None  # Another may win.
    record.warnings = {}
    if had_failed and not search_state.has_scores:  # The cause may have been mended.
        search_state.rung = 0
        for trial in search_state.firsts[search_state.first - 1 :]:
            trial.failure = None


def _take_report(draft: Draft, search_state: SearchState, trial: Trial) -> None:
    report = draft.seen.trials.get(trial.run(draft.record.name))
    if isinstance(report, str):
        _fail(draft, trial, report)
    if not isinstance(report, Record) or report.trial is None:
        return
    _count(draft, trial, report)
    if report.trial.order < trial.order or not report.ended:
        for wait in report.waiting:
            draft.waits.append(wait.model_copy(update={"what": f"{wait.what}, in {trial.label}"}))
        for key, text in report.warnings.items():
            draft.warnings[f"{trial.label}.{key}"] = f"{trial.label}: {text}"
    elif trial.wish == "export":
        _take_model(draft, search_state, trial, report)
    elif trial.is_due:
        _take_ending(draft, trial, report)
    else:
        trial.wish = None


def _take_ending(draft: Draft, trial: Trial, report: Record) -> None:
    assert report.trial
    assert report.training_ending
    ending = report.training_ending
    # Each is noted once, since the trials share a command.
    for key, text in head_warnings(report.warnings).items():
        if key not in draft.record.warnings:
            draft.record.warnings[key] = f"{trial.label}: {text}"
            draft.note("warning", draft.record.warnings[key])
    if report.trial.goal == trial.goal and trials.has_arrived(report):
        _take_score(draft, trial, report.trial.score)
    elif ending.state == "failed" and not ending.starved:
        _fail(draft, trial, ending.reason)
    else:  # This says nothing about its values, so it must not lose its place over it.
        if trial.wish == "train":
            draft.end(PRIMARY, "stopped", f"{trial.label} has stopped: {ending.reason}")
        trial.wish = None


def _count(draft: Draft, trial: Trial, report: Record) -> None:
    assert report.trial
    live = [
        Usage(instance_type=job.instance_type, spot=job.spot, machine_s=used_s, billable_s=used_s)
        for job in report.jobs.values()
        if (used_s := job.instance_s(draft.now))
    ]
    trial.usage = summed([*report.usage, *live])
    if report.interruptions > trial.interruptions:
        draft.note("run", f"{trial.label} lost a machine, and goes on")
    trial.env_steps, trial.interruptions = report.progress.env_steps, report.interruptions
    share = min(report.progress.share_of(report.trial.whole), 1)
    trial.trained = max(trial.trained, round(share, 4))


def _take_score(draft: Draft, trial: Trial, score: float | None) -> None:
    rung, best_by = f"{trial.goal / WHOLE:.0%}", draft.record.spec.checkpoint.best_by
    if score is None:
        why = f"too few episodes have ended by {rung} to score it; add `evaluation`"
        unreported = f"the command had reported no {best_by.removeprefix('-')} by {rung}"
        _fail(draft, trial, unreported if draft.record.spec.command else why)
        return
    trial.scores[trial.goal] = score
    trial.wish = None
    result = ranking.with_spread([ranking.shown(score, best_by)])
    draft.note("run", f"{trial.label} has {result} at {rung}")


def _fail(draft: Draft, trial: Trial, reason: str) -> None:
    trial.failure = reason[:_LONGEST_FAILURE]
    trial.wish = None
    draft.note("run", f"{trial.label} is ranked last: {trial.failure}")


def _take_model(draft: Draft, search_state: SearchState, trial: Trial, report: Record) -> None:
    trial.wish = None
    if ending := report.export_ending:
        reason = f"{trial.label} won, but has no model: {ending.reason}; resume to try again"
        draft.end(PRIMARY, ending.state, reason, ending.traceback)
    else:
        draft.record.model, search_state.exported = report.model, report.name


def _add_up(record: Record, search_state: SearchState) -> None:
    record.usage = summed(usage for trial in search_state.trials for usage in trial.usage)
    record.interruptions = sum(trial.interruptions for trial in search_state.trials)
    record.progress.env_steps = sum(trial.env_steps for trial in search_state.trials)


def _end_if_hopeless(draft: Draft, search: Search, search_state: SearchState) -> None:
    ended = [trial for trial in search_state.trials if trial.failure or trial.scores]
    reasons = {trial.failure for trial in ended}
    if len(reasons) != 1 or not (reason := reasons.pop()) or DIVERGED in reason:
        return
    columns = zip(sorted(search.space), *(trial.draws for trial in ended), strict=True)
    one_value = any(len(set(draws)) < min(search.space[key].size, 2) for key, *draws in columns)
    if len(ended) >= (_ALIKE_FAILURES_SHARING_A_VALUE if one_value else _ALIKE_FAILURES):
        _give_up(draft, f"the first {len(ended)} trials all failed alike: {reason}")


def _give_up(draft: Draft, reason: str) -> None:
    reports = (trial for trial in draft.seen.trials.values() if isinstance(trial, Record))
    draft.end(PRIMARY, "failed", reason, next((r.traceback for r in reports if r.traceback), None))


def _give_orders(draft: Draft, search: Search, search_state: SearchState) -> None:
    seed = draft.record.spec.seed
    assert isinstance(seed, int)
    halving = Halving(search, search_state, seed, partial(draft.note, "run"))
    for trial in halving.next_trials(min(search.parallel, most_parallel(draft.seen.places))):
        _order(trial, "train")
    if not search_state.going:
        _conclude(draft, search_state)


def _conclude(draft: Draft, search_state: SearchState) -> None:
    record, winner = draft.record, ranking.ranked(search_state)[0]
    best_by, best_run = record.spec.checkpoint.best_by, winner.best_run
    if best_run.failure or best_run.score is None:
        _give_up(draft, f"every trial has failed; {best_run.label}: {best_run.failure}")
    elif search_state.exported != best_run.run(record.name):
        draft.note("run", f"exporting {best_run.label}")
        _order(best_run, "export")
    else:
        mean = fmean(winner.fresh_scores or [best_run.score])
        reported = mean if best_by == "episode_return" else None
        record.progress = Progress(env_steps=record.progress.env_steps, episode_return=reported)
        draft.end(PRIMARY, "succeeded", ranking.verdict(search_state, best_by))


def _order(trial: Trial, command: Command) -> None:
    trial.order, trial.wish = trial.order + 1, command


def _settle(draft: Draft, search_state: SearchState) -> None:
    record = draft.record
    if record.ended:
        return
    if ending := record.training_ending:
        draft.set_state("stopping" if search_state.going else ending.state)
    else:
        draft.set_state("exporting" if _is_exporting(search_state) else "training")
    if record.ended:
        record.phase = "ended"
    else:
        record.phase = "training" if record.state == "training" else "finishing"
    record.waiting = draft.waits[:_MOST_WAITS]
    record.warnings = head_warnings(record.warnings) | draft.warnings
    if record.ended:
        draft.note("end", record.outcome)


def _is_exporting(search_state: SearchState) -> bool:
    return any(trial.wish == "export" for trial in search_state.going)
