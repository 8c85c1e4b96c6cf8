"""A search's trials as rows, best first: for Python, the terminal, the report and `trials.csv`."""

import csv
import io
import json
from dataclasses import dataclass
from statistics import median
from typing import Any

from spotrl.text import length, plain
from spotrl_contract import text
from spotrl_contract.protocol.node_files import DIVERGED
from spotrl_contract.protocol.record import Record
from spotrl_contract.protocol.search import Trial
from spotrl_contract.search import ranking
from spotrl_contract.search.ranking import Entry
from spotrl_contract.spec import search_plan
from spotrl_contract.spec.search_plan import WHOLE


@dataclass(frozen=True)
class Row:
    """Scores are in `checkpoint.best_by`. Steps and hours include the runs on fresh seeds."""

    run: str
    state: str
    values: dict[str, Any]
    seed: int
    trained: float  # The share of a whole training.
    score: float | None  # On its own seed, at the last rung that it has reached.
    fresh_scores: list[float]
    env_steps: int
    instance_hours: float
    failure: str | None

    @property
    def label(self) -> str:
        return self.run.rpartition(".")[2]

    @property
    def cells(self) -> list[str]:
        score = "" if self.score is None else ranking.with_spread([self.score])
        fresh = ranking.with_spread(self.fresh_scores) if self.fresh_scores else ""
        values = map(as_text, self.values.values())
        return [self.label, self.state, f"{self.trained:.0%}", score, fresh, *values]


def rows(search: Record) -> list[Row]:
    assert search.search
    entries = ranking.ranked(search.search)
    return [_row(search, entry, is_first=entry is entries[0]) for entry in entries]


def heading(search: Record) -> list[str]:
    assert search.spec.search
    measure = search.spec.checkpoint.best_by.removeprefix("-")
    return ["trial", "state", "trained", measure, "on fresh seeds", *search.spec.search.space]


def top(search: Record, most: int) -> list[list[str]]:
    """The heading, the best few, and any other that is training."""
    found = enumerate(rows(search))
    shown = [row for place, row in found if place < most or row.state in ("training", "stopping")]
    return [heading(search), *(row.cells for row in shown)]


def spending(search: Record) -> str:
    assert search.search
    assert search.spec.search
    search_state, budget = search.search, search.spec.search.budget
    begun = sum(bool(first.order) for first in search_state.firsts)
    spent = f"{search_state.spent:.1f}" + (f" of {budget:g}" if budget else "")
    return f"{begun} of {len(search_state.firsts)} trials begun, {spent} whole trainings spent"


def saving(search: Record) -> str | None:
    """Against training every trial to the end, as long as a whole training here has taken."""
    assert search.search
    ended = [first for first in search.search.firsts if first.scores and not first.wish]
    cut = [t for t in ended if t.reached < WHOLE and not (t.failure or t.is_due)]
    whole = [trial for trial in search.search.trials if trial.reached == WHOLE]
    if not (cut and whole):
        return None
    unbroken = [t for t in whole if t.fresh] or whole  # The others began at each rung.
    would_s = len(ended) * median(trial.machine_s for trial in unbroken)
    took_s = sum(trial.machine_s for trial in ended)
    effect, remedy = "saved", ""
    if would_s < took_s:
        effect, remedy = "cost", "; for trainings this short, set search.early_stopping to false"
    return (
        f"stopping {len(cut)} of {len(ended)} trials early {effect} about "
        f"{length(abs(would_s - took_s))} of machine time: they took {length(took_s)}, and would "
        f"have taken {length(would_s)}{remedy}"
    )


def as_csv(search: Record) -> str:
    assert search.spec.search
    space, seeds = search.spec.search.space, range(1, search.spec.search.seeds + 1)
    results = ["run", "state", "seed", "trained", "score"]
    costs = ["env_steps", "instance_hours", "failure"]
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(_inert, [*results, *(f"fresh{n}" for n in seeds), *space, *costs]))
    for row in rows(search):
        fresh = [*row.fresh_scores, *[None] * (len(seeds) - len(row.fresh_scores))]
        values = [v if type(v) in (int, float) else as_text(v) for v in row.values.values()]
        before, after = ([getattr(row, name) for name in names] for names in (results, costs))
        writer.writerow(map(_inert, [*before, *fresh, *values, *after]))
    return text.getvalue()


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _inert(cell: object) -> object:
    """Or a terminal would obey it, or a spreadsheet run it."""
    if not isinstance(cell, str):
        return cell
    return text.cell(plain(cell))


def _row(search: Record, entry: Entry, is_first: bool) -> Row:
    assert search.spec.search
    assert isinstance(search.spec.seed, int)
    trial, runs, best_by = entry.trial, entry.runs, search.spec.checkpoint.best_by
    has_won = is_first and search.state == "succeeded"
    return Row(
        run=trial.run(search.name),
        state="won" if has_won else _state(entry, is_waiting=_may_go_on(search, trial)),
        values=search.spec.search.values(trial.draws),
        seed=search_plan.seed_of(search.spec.seed, trial.number, 0),
        trained=trial.trained,
        score=None if trial.score is None else ranking.shown(trial.score, best_by),
        fresh_scores=[ranking.shown(score, best_by) for score in entry.fresh_scores],
        env_steps=sum(run.env_steps for run in runs),
        instance_hours=round(sum(run.machine_s for run in runs) / 3600, 4),
        failure=next((run.failure for run in runs if run.failure), None),
    )


def _may_go_on(search: Record, trial: Trial) -> bool:
    """Its rivals have yet to reach the rung that it is at."""
    assert search.search
    assert search.spec.search
    search_state = search.search
    rungs = search_plan.rungs(search.spec.search, search_state.late)
    is_at_the_rung = trial.reached in rungs[search_state.rung : search_state.rung + 1]
    return trial.number >= search_state.first and is_at_the_rung and trial.reached < WHOLE


def _state(entry: Entry, is_waiting: bool) -> str:
    trial = entry.trial
    if wish := next((run.wish for run in entry.runs if run.wish), None):
        return {"train": "training", "export": "exporting"}.get(wish, "stopping")
    if trial.failure:
        return "diverged" if DIVERGED in trial.failure else "failed"
    if entry.repeats:
        return "finalist"
    if trial.is_due or is_waiting:
        return "waiting"
    return "finished" if trial.reached == WHOLE else "stopped early"
